//! OTLP/HTTP logs, in protobuf and in JSON.

use std::rc::Rc;

use jiff::Timestamp;
use prost::Message;
use serde::Serialize;
use serde_json::Value;

use super::otlp_message::{Encoded, Schema};
use super::{Attributes, IsWanted, MAX_DEPTH, Parsed, Shipped};

/// Pairs under a longer name are not looked into, since each of their names would copy it.
const MAX_PREFIX_BYTES: usize = 256;

const REQUEST: Schema = &[(1, "resourceLogs")];
const RESOURCE_OF_LOGS: Schema = &[(1, "resource")];
const SCOPES_OF_LOGS: Schema = &[(2, "scopeLogs")];
const RESOURCE: Schema = &[(1, "attributes")];
const SCOPE_LOGS: Schema = &[(2, "logRecords")];
const LOG_RECORD: Schema = &[(1, "timeUnixNano"), (11, "observedTimeUnixNano"), (5, "body"), (6, "attributes")];
const KEY_VALUE: Schema = &[(1, "key"), (2, "value")];
/// An `ArrayValue` or a `KeyValueList`.
const LIST: Schema = &[(1, "values")];
const ANY_VALUE: Schema = &[
    (1, "stringValue"),
    (2, "boolValue"),
    (3, "intValue"),
    (4, "doubleValue"),
    (5, "arrayValue"),
    (6, "kvlistValue"),
    (7, "bytesValue"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// An `AnyValue`, with its lists still encoded.
enum AnyValue<'a> {
    Scalar(Value),
    Array(Encoded<'a>),
    Pairs(Encoded<'a>),
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    #[prost(message, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_log_records: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

#[derive(Message, Serialize)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Encoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    /// Passes on each record. A malformed one is rejected alone, but an error around the records fails them all.
    pub fn read(self, body: &[u8], is_wanted: IsWanted<'_>, each: &mut dyn FnMut(Parsed)) -> Result<(), String> {
        let text = (self == Self::Json).then(|| String::from_utf8_lossy(body));
        let request =
            text.as_ref().map_or(Encoded::Delimited(body), |text| Encoded::Json(text.trim_start_matches('\u{feff}')));
        let mut read_resource = |_, logs: Encoded<'_>| {
            // The resource may come after its records.
            let mut shared = Rc::default();
            logs.for_each_field(RESOURCE_OF_LOGS, &mut |_, resource| {
                resource.for_each_field(RESOURCE, &mut |_, pair| flatten(pair, "", 0, is_wanted, &mut shared))
            })?;
            logs.for_each_field(SCOPES_OF_LOGS, &mut |_, scope| {
                scope.for_each_field(SCOPE_LOGS, &mut |_, record| {
                    each(
                        read_record(record, &shared, is_wanted)
                            .map_err(|_| "a log record is malformed or empty".to_owned()),
                    );
                    Ok(())
                })
            })
        };
        let read = request.for_each_field(REQUEST, &mut read_resource);
        read.map_err(|why| format!("the body is no ExportLogsServiceRequest in {}: {why}", self.content_type()))
    }

    /// `rejected` has the number of records that were left out and the reason for the first, if any were.
    pub fn success(self, rejected: Option<(u64, String)>) -> Vec<u8> {
        let partial = |(count, error_message)| PartialSuccess { rejected_log_records: count as i64, error_message };
        self.write(&Response { partial_success: rejected.map(partial) })
    }

    pub fn failure(self, message: String) -> Vec<u8> {
        self.write(&Status { message })
    }

    fn write(self, message: &(impl Message + Serialize)) -> Vec<u8> {
        match self {
            Self::Protobuf => message.encode_to_vec(),
            Self::Json => serde_json::to_vec(message).expect("a reply is plain data"),
        }
    }
}

fn read_record(record: Encoded<'_>, shared: &Rc<Attributes>, is_wanted: IsWanted<'_>) -> Parsed {
    let mut shipped = Shipped { attributes: shared.clone(), ..Shipped::default() };
    let (mut observed, mut has_attributes) = (None, false);
    record.for_each_field(LOG_RECORD, &mut |field, value| {
        let time = || {
            let nanoseconds = Some(value.number(|bits| bits)?).filter(|&nanoseconds| nanoseconds > 0);
            Ok::<_, String>(nanoseconds.and_then(|nanoseconds| Timestamp::from_nanosecond(nanoseconds.into()).ok()))
        };
        match field {
            "timeUnixNano" => shipped.time = time()?,
            "observedTimeUnixNano" => observed = time()?,
            "body" => shipped.text = Some(AnyValue::read(Some(value))?.into_text()?),
            _ => {
                has_attributes = true;
                flatten(value, "", 0, is_wanted, &mut shipped.attributes)?;
            }
        }
        Ok(())
    })?;
    shipped.time = shipped.time.or(observed);
    if shipped.text.is_some() || has_attributes { Ok(shipped) } else { Err("it is empty".to_owned()) }
}

/// Adds a `KeyValue` to the attributes if it is wanted, or those of the pairs that it holds.
fn flatten(
    pair: Encoded<'_>,
    prefix: &str,
    depth: usize,
    is_wanted: IsWanted<'_>,
    attributes: &mut Rc<Attributes>,
) -> Result<(), String> {
    let (key, value) = read_pair(pair)?;
    let name = format!("{prefix}{key}");
    match value {
        AnyValue::Pairs(pairs) if depth < MAX_DEPTH && name.len() < MAX_PREFIX_BYTES => {
            let prefix = name + ".";
            pairs.for_each_field(LIST, &mut |_, inner| flatten(inner, &prefix, depth + 1, is_wanted, attributes))?;
        }
        value if is_wanted(&name) => Rc::make_mut(attributes).insert(&name, value.into_text()?),
        _ => {}
    }
    Ok(())
}

fn read_pair(pair: Encoded<'_>) -> Result<(String, AnyValue<'_>), String> {
    let (mut key, mut value) = (String::new(), None);
    pair.for_each_field(KEY_VALUE, &mut |field, encoded| {
        if field == "key" {
            key = encoded.string()?
        } else {
            value = Some(encoded)
        }
        Ok(())
    })?;
    Ok((key, AnyValue::read(value)?))
}

impl<'a> AnyValue<'a> {
    fn read(encoded: Option<Encoded<'a>>) -> Result<Self, String> {
        let mut any = Self::Scalar(Value::Null);
        let mut read_field = |field, value: Encoded<'a>| {
            any = match field {
                "stringValue" => Self::Scalar(value.string()?.into()),
                "bytesValue" => Self::Scalar(value.bytes()?.into()),
                "boolValue" => Self::Scalar(value.number(|bits| bits != 0)?.into()),
                "intValue" => Self::Scalar(value.number(|bits| bits as i64)?.into()),
                "doubleValue" => Self::Scalar(value.number(f64::from_bits)?.into()),
                "arrayValue" => Self::Array(value),
                _ => Self::Pairs(value),
            };
            Ok(())
        };
        encoded.map_or(Ok(()), |encoded| encoded.for_each_field(ANY_VALUE, &mut read_field))?;
        Ok(any)
    }

    /// A string as it is, and any other value as JSON.
    fn into_text(self) -> Result<String, String> {
        let mut json = String::new();
        match self {
            Self::Scalar(Value::String(text)) => Ok(text),
            Self::Scalar(Value::Null) => Ok(json),
            other => other.write_json(&mut json, 0).map(|()| json),
        }
    }

    fn write_json(self, json: &mut String, depth: usize) -> Result<(), String> {
        let (list, [opening, closing]) = match self {
            _ if depth > MAX_DEPTH => return Err("a value is nested too deep".to_owned()),
            Self::Scalar(value) => {
                json.push_str(&value.to_string());
                return Ok(());
            }
            Self::Array(list) => (list, ['[', ']']),
            Self::Pairs(list) => (list, ['{', '}']),
        };
        json.push(opening);
        let start = json.len();
        list.for_each_field(LIST, &mut |_, item| {
            json.extend((json.len() > start).then_some(','));
            if opening == '[' {
                return AnyValue::read(Some(item))?.write_json(json, depth + 1);
            }
            let (key, value) = read_pair(item)?;
            json.push_str(&format!("{}:", Value::String(key)));
            value.write_json(json, depth + 1)
        })?;
        json.push(closing);
        Ok(())
    }
}
