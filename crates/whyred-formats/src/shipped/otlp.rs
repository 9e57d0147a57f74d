//! Parses OTLP/HTTP log requests and writes their replies, in protobuf and in JSON.

use std::rc::Rc;

use jiff::Timestamp;
use prost::Message;
use serde::Serialize;
use serde_json::Value;

use super::otlp_decoder::{Encoded, Schema};
use super::record::{Attributes, IsWanted, MAX_DEPTH, Parsed, Shipped};

/// Nested attributes under a longer name are not flattened, since each of their names would copy it.
const MAX_PREFIX_BYTES: usize = 256;

// These are the fields that whyred reads from the messages of OTLP's `logs_service.proto`, `logs.proto` and
// `common.proto`.
const REQUEST: Schema = &[(1, "resourceLogs")];
const RESOURCE_LOGS_RESOURCE: Schema = &[(1, "resource")];
const RESOURCE_LOGS_SCOPES: Schema = &[(2, "scopeLogs")];
const RESOURCE: Schema = &[(1, "attributes")];
const SCOPE_LOGS: Schema = &[(2, "logRecords")];
const LOG_RECORD: Schema = &[(1, "timeUnixNano"), (11, "observedTimeUnixNano"), (5, "body"), (6, "attributes")];
const KEY_VALUE: Schema = &[(1, "key"), (2, "value")];
/// This schema fits both `ArrayValue` and `KeyValueList`.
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

/// `Encoding` says how a request is encoded. The reply uses the same encoding.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// `AnyValue` holds OTLP's `AnyValue`, with its lists still encoded.
enum AnyValue<'a> {
    Scalar(Value),
    Array(Encoded<'a>),
    Pairs(Encoded<'a>),
}

/// `Response` mirrors OTLP's `ExportLogsServiceResponse`.
#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    #[prost(message, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    partial_success: Option<PartialSuccess>,
}

/// `PartialSuccess` mirrors OTLP's `ExportLogsPartialSuccess`.
#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_log_records: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// `Status` mirrors `google.rpc.Status`, which is the body of an error reply.
#[derive(Message, Serialize)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Encoding {
    /// Returns the encoding's media type.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    /// Parses an `ExportLogsServiceRequest`, and calls `on_record` for each of its log records.
    ///
    /// A malformed record is passed on as rejected. An error in the messages around the records fails the whole
    /// request.
    pub fn read(self, body: &[u8], is_wanted: IsWanted<'_>, on_record: &mut dyn FnMut(Parsed)) -> Result<(), String> {
        let text;
        let request = match self {
            Self::Protobuf => Encoded::Delimited(body),
            Self::Json => {
                text = String::from_utf8_lossy(body);
                Encoded::Json(text.trim_start_matches('\u{feff}'))
            }
        };
        let result = request.for_each_field(REQUEST, &mut |_, logs| read_resource_logs(logs, is_wanted, on_record));
        result.map_err(|why| format!("the body is no ExportLogsServiceRequest in {}: {why}", self.content_type()))
    }

    /// Encodes the reply to an accepted request. If records were rejected, `rejected` has their number and the first
    /// reason.
    pub fn success(self, rejected: Option<(u64, String)>) -> Vec<u8> {
        let partial = |(count, error_message)| PartialSuccess { rejected_log_records: count as i64, error_message };
        self.write(&Response { partial_success: rejected.map(partial) })
    }

    /// Encodes the reply to a request that failed as a whole.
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

/// Parses a `ResourceLogs`. It takes two passes, since the resource may come after the records that inherit its
/// attributes.
fn read_resource_logs(
    logs: Encoded<'_>,
    is_wanted: IsWanted<'_>,
    on_record: &mut dyn FnMut(Parsed),
) -> Result<(), String> {
    let mut resource_attributes = Rc::default();
    logs.for_each_field(RESOURCE_LOGS_RESOURCE, &mut |_, resource| {
        resource.for_each_field(RESOURCE, &mut |_, pair| flatten(pair, "", 0, is_wanted, &mut resource_attributes))
    })?;
    logs.for_each_field(RESOURCE_LOGS_SCOPES, &mut |_, scope| {
        scope.for_each_field(SCOPE_LOGS, &mut |_, record| {
            let parsed = read_record(record, &resource_attributes, is_wanted);
            on_record(parsed.map_err(|_| "a log record is malformed or empty".to_owned()));
            Ok(())
        })
    })
}

/// Parses a `LogRecord`. A record without a time takes its observed time.
fn read_record(record: Encoded<'_>, resource_attributes: &Rc<Attributes>, is_wanted: IsWanted<'_>) -> Parsed {
    let mut shipped = Shipped { attributes: resource_attributes.clone(), ..Shipped::default() };
    let mut observed = None;
    let mut has_attributes = false;
    record.for_each_field(LOG_RECORD, &mut |field, value| {
        match field {
            "timeUnixNano" => shipped.time = read_time(value)?,
            "observedTimeUnixNano" => observed = read_time(value)?,
            "body" => shipped.text = Some(AnyValue::read(value)?.into_text()?),
            // The schema's only other field is `attributes`.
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

/// Parses a time in nanoseconds since 1970, where 0 means that the time is unknown.
fn read_time(value: Encoded<'_>) -> Result<Option<Timestamp>, String> {
    let nanoseconds: u64 = value.number(|bits| bits)?;
    if nanoseconds == 0 {
        return Ok(None);
    }
    Ok(Timestamp::from_nanosecond(nanoseconds.into()).ok())
}

/// Adds a `KeyValue` to `attributes` if it is wanted. A nested list of pairs is flattened, under names joined with
/// dots.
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

/// Parses a `KeyValue`. A missing value is null.
fn read_pair(pair: Encoded<'_>) -> Result<(String, AnyValue<'_>), String> {
    let mut key = String::new();
    let mut value = None;
    pair.for_each_field(KEY_VALUE, &mut |field, encoded| {
        if field == "key" {
            key = encoded.string()?;
        } else {
            value = Some(encoded);
        }
        Ok(())
    })?;
    match value {
        Some(encoded) => Ok((key, AnyValue::read(encoded)?)),
        None => Ok((key, AnyValue::Scalar(Value::Null))),
    }
}

impl<'a> AnyValue<'a> {
    fn read(encoded: Encoded<'a>) -> Result<Self, String> {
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
        encoded.for_each_field(ANY_VALUE, &mut read_field)?;
        Ok(any)
    }

    /// Returns a string as it is, null as the empty text, and any other value as JSON.
    fn into_text(self) -> Result<String, String> {
        match self {
            Self::Scalar(Value::String(text)) => Ok(text),
            Self::Scalar(Value::Null) => Ok(String::new()),
            Self::Scalar(_) | Self::Array(_) | Self::Pairs(_) => {
                let mut json = String::new();
                self.write_json(&mut json, 0)?;
                Ok(json)
            }
        }
    }

    fn write_json(self, json: &mut String, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err("a value is nested too deep".to_owned());
        }
        let (list, [opening, closing]) = match self {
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
            if json.len() > start {
                json.push(',');
            }
            if opening == '[' {
                return AnyValue::read(item)?.write_json(json, depth + 1);
            }
            let (key, value) = read_pair(item)?;
            json.push_str(&format!("{}:", Value::String(key)));
            value.write_json(json, depth + 1)
        })?;
        json.push(closing);
        Ok(())
    }
}
