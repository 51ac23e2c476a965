//! Data that a person has written as JSON.

use std::str::FromStr;

use serde::de::Error;

use super::error::DataError;
use super::map::JobData;

/// Reads a JSON object. A whole number of more than 64 bits is refused, as it would be rounded.
impl FromStr for JobData {
    type Err = DataError;

    fn from_str(json: &str) -> Result<Self, DataError> {
        let data = serde_json::from_str(json).map_err(|error| {
            let example = r#"{"id": 1}"#;
            DataError::custom(format!("expected a JSON object such as {example}: {error}"))
        })?;
        match rounded_number(json) {
            None => Ok(data),
            Some(number) => Err(DataError::custom(format!(
                "the number {number} does not fit in 64 bits, and would be rounded; put it in quotes"
            ))),
        }
    }
}

/// The first integer in valid `json` that exceeds 64 bits. serde_json silently reads it as a float.
fn rounded_number(json: &str) -> Option<&str> {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let ends_number = |character: char| {
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_in_string || !(character.is_ascii_digit() || "+-.eE".contains(character))
    };
    json.split(ends_number).find(|number| {
        let is_whole = !number.is_empty() && !number.contains(['.', 'e', 'E']);
        is_whole && number.parse::<i64>().is_err() && number.parse::<u64>().is_err()
    })
}
