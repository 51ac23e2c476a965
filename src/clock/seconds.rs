//! How every report serialises a duration: as a number of seconds, which is what scripts that read
//! JSON expect. Use it in `#[serde(with)]`, and end the field's name in `_seconds`.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

pub(crate) fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
    Seconds(*duration).serialize(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    Ok(Seconds::deserialize(from)?.0)
}

/// For settings in a report. By themselves they keep serde's form, which a configuration can read back.
pub(crate) fn within<S: Serializer>(settings: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
    match to.is_human_readable() {
        true => in_seconds(json!(settings)).serialize(to),
        false => settings.serialize(to),
    }
}

fn in_seconds(value: Value) -> Value {
    let entry = |(name, value): (String, Value)| match Duration::deserialize(&value) {
        Ok(duration) => (name + "_seconds", json!(Seconds(duration))),
        Err(_) => (name, in_seconds(value)),
    };
    match value {
        Value::Object(entries) => entries.into_iter().map(entry).collect(),
        other => other,
    }
}

pub(crate) mod option {
    use super::{Deserialize, Deserializer, Duration, Seconds, Serialize, Serializer};

    pub(crate) fn serialize<S: Serializer>(
        duration: &Option<Duration>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        duration.map(Seconds).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<Seconds>::deserialize(from)?.map(|it| it.0))
    }
}

/// A binary format keeps serde's own form, since it could not tell which of the two it holds.
struct Seconds(Duration);

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match to.is_human_readable() {
            true => to.serialize_f64(self.0.as_secs_f64()),
            false => self.0.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a number of seconds")]
        enum Form {
            Number(f64),
            /// Health reports that were stored by version 0.1 have this.
            Parts(Duration),
        }
        if !from.is_human_readable() {
            return Duration::deserialize(from).map(Self);
        }
        Ok(Self(match Form::deserialize(from)? {
            Form::Number(seconds) => Duration::try_from_secs_f64(seconds).map_err(Error::custom)?,
            Form::Parts(duration) => duration,
        }))
    }
}
