//! OTLP/HTTP logs, in protobuf and in JSON. The types hold only the fields that are read.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use prost::Message;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Parsed, Shipped};

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// Declares a message that is read from either encoding.
macro_rules! messages {
    ($(struct $name:ident $fields:tt)*) => {
        $(#[derive(Clone, Message, Deserialize)] #[serde(default, rename_all = "camelCase")] struct $name $fields)*
    };
}

messages! {
    struct Request {
        #[prost(message, repeated, tag = "1")] resource_logs: Vec<ResourceLogs>,
    }
    struct ResourceLogs {
        #[prost(message, optional, tag = "1")] resource: Option<Resource>,
        #[prost(message, repeated, tag = "2")] scope_logs: Vec<ScopeLogs>,
    }
    struct Resource {
        #[prost(message, repeated, tag = "1")] attributes: Vec<KeyValue>,
    }
    struct ScopeLogs {
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "each_on_its_own")] log_records: Vec<LogRecord>,
    }
    struct LogRecord {
        #[prost(fixed64, optional, tag = "1")] #[serde(deserialize_with = "wide")] time_unix_nano: Option<u64>,
        #[prost(message, optional, tag = "5")] body: Option<AnyValue>,
        #[prost(message, repeated, tag = "6")] attributes: Vec<KeyValue>,
    }
    struct KeyValue {
        #[prost(string, tag = "1")] key: String,
        #[prost(message, optional, tag = "2")] value: Option<AnyValue>,
    }
    struct AnyValue {
        // As a string, one invalid byte would fail the whole batch.
        #[prost(bytes, optional, tag = "1")] #[serde(deserialize_with = "text")] string_value: Option<Vec<u8>>,
        #[prost(bool, optional, tag = "2")] bool_value: Option<bool>,
        #[prost(int64, optional, tag = "3")] #[serde(deserialize_with = "wide")] int_value: Option<i64>,
        #[prost(double, optional, tag = "4")] double_value: Option<f64>,
        #[prost(message, optional, tag = "5")] array_value: Option<Array>,
        #[prost(message, optional, tag = "6")] kvlist_value: Option<Pairs>,
        #[prost(bytes, optional, tag = "7")] #[serde(deserialize_with = "base64")] bytes_value: Option<Vec<u8>>,
    }
    struct Array {
        #[prost(message, repeated, tag = "1")] values: Vec<AnyValue>,
    }
    struct Pairs {
        #[prost(message, repeated, tag = "1")] values: Vec<KeyValue>,
    }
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

    pub fn read(self, body: &[u8]) -> Result<Vec<Parsed>, String> {
        let request: Request = match self {
            Self::Protobuf => Request::decode(body).map_err(|error| error.to_string()),
            Self::Json => serde_json::from_str(String::from_utf8_lossy(body).trim_start_matches('\u{feff}'))
                .map_err(|error| error.to_string()),
        }
        .map_err(|why| format!("the body is no ExportLogsServiceRequest in {}: {why}", self.content_type()))?;
        let mut records = Vec::new();
        for ResourceLogs { resource, scope_logs } in request.resource_logs {
            let mut shared = BTreeMap::new();
            flatten("", resource.unwrap_or_default().attributes, &mut shared);
            records
                .extend(scope_logs.into_iter().flat_map(|scope| scope.log_records).map(|record| record.read(&shared)));
        }
        Ok(records)
    }

    /// `rejections` has the reason for each record that was left out.
    pub fn success(self, rejections: &[String]) -> Vec<u8> {
        let partial =
            |why: &String| PartialSuccess { rejected_log_records: rejections.len() as i64, error_message: why.clone() };
        self.write(&Response { partial_success: rejections.first().map(partial) })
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

impl LogRecord {
    fn read(self, shared: &BTreeMap<String, String>) -> Parsed {
        if self.body.is_none() && self.attributes.is_empty() {
            return Err("a log record is malformed or empty".to_owned());
        }
        let text = self.body.map(AnyValue::into_text);
        let mut attributes = shared.clone();
        flatten("", self.attributes, &mut attributes);
        let nanoseconds = self.time_unix_nano.filter(|&nanoseconds| nanoseconds > 0);
        let time = nanoseconds.and_then(|nanoseconds| Timestamp::from_nanosecond(nanoseconds.into()).ok());
        Ok(Shipped { text, time, attributes })
    }
}

impl AnyValue {
    fn into_text(self) -> String {
        match self.into_json() {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        }
    }

    fn into_json(self) -> Value {
        let pair = |KeyValue { key, value }| (key, value.unwrap_or_default().into_json());
        (self.string_value.or(self.bytes_value).map(|bytes| String::from_utf8_lossy(&bytes).into()))
            .or(self.bool_value.map(Value::from))
            .or(self.int_value.map(Value::from))
            .or(self.double_value.map(Value::from))
            .or(self.array_value.map(|array| array.values.into_iter().map(Self::into_json).collect()))
            .or(self.kvlist_value.map(|pairs| pairs.values.into_iter().map(pair).collect()))
            .unwrap_or_default()
    }
}

fn flatten(prefix: &str, pairs: Vec<KeyValue>, out: &mut BTreeMap<String, String>) {
    for KeyValue { key, value } in pairs {
        match value.unwrap_or_default() {
            AnyValue { kvlist_value: Some(inner), .. } => flatten(&format!("{prefix}{key}."), inner.values, out),
            value => _ = out.insert(format!("{prefix}{key}"), value.into_text()),
        }
    }
}

/// A malformed record becomes an empty one, which is rejected alone.
fn each_on_its_own<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<LogRecord>, D::Error> {
    let values = Vec::<Value>::deserialize(deserializer)?;
    Ok(values.into_iter().map(|value| serde_json::from_value(value).unwrap_or_default()).collect())
}

/// A 64-bit number may come as a string.
fn wide<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(digits) => serde_json::from_str(&digits),
        number => serde_json::from_value(number),
    }
    .map_err(D::Error::custom)
}

fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.map(String::into_bytes))
}

fn base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
    text(deserializer)?.map(|text| BASE64_STANDARD.decode(text).map_err(D::Error::custom)).transpose()
}
