//! Reads JSON into Rust types so that `"50"` and `50` both serve as a number or as text, and
//! errors name the key.

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

use super::error::DataError;

type Result<T> = std::result::Result<T, DataError>;

#[derive(Clone, Copy)]
pub(super) enum Lenient<'de> {
    Text(&'de str),
    Object(&'de Map<String, Value>),
    List(&'de [Value]),
    Scalar(&'de Value),
}

impl<'de> From<&'de Value> for Lenient<'de> {
    fn from(value: &'de Value) -> Self {
        match value {
            Value::String(text) => Self::Text(text),
            Value::Object(entries) => Self::Object(entries),
            Value::Array(items) => Self::List(items),
            scalar => Self::Scalar(scalar),
        }
    }
}

impl<'de> Lenient<'de> {
    fn number<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let number = match self {
            Self::Text(text) => parse_number(text.trim()),
            Self::Scalar(value) => value.as_number().cloned(),
            _ => None,
        };
        match number.map(whole_as_integer) {
            Some(number) => number.deserialize_any(visitor).map_err(Error::custom),
            None => self.deserialize_any(visitor),
        }
    }
}

fn parse_number(text: &str) -> Option<Number> {
    let integer = text.parse().ok().and_then(Number::from_i128);
    integer.or_else(|| text.parse().ok().and_then(Number::from_f64))
}

/// Spreadsheets and Python write `50.0` for 50.
fn whole_as_integer(number: Number) -> Number {
    const EXACT_BELOW: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match number.as_f64() {
        Some(real) if real.fract() == 0.0 && real.abs() < EXACT_BELOW => (real as i64).into(),
        _ => number,
    }
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.number(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = DataError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Text(text) => visitor.visit_borrowed_str(text),
            Self::Object(entries) => visitor.visit_map(Entries::of(entries)),
            Self::List(items) => {
                let mut unread = Items(items.iter().enumerate());
                let read = visitor.visit_seq(&mut unread)?;
                match unread.0.len() {
                    0 => Ok(read),
                    _ => Err(Error::invalid_length(items.len(), &"fewer items")),
                }
            }
            Self::Scalar(value) => value.deserialize_any(visitor).map_err(Error::custom),
        }
    }

    numbers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Self::Text(text) = self
            && let Ok(flag) = text.trim().to_ascii_lowercase().parse()
        {
            return visitor.visit_bool(flag);
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Scalar(value) if !value.is_null() => visitor.visit_string(value.to_string()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_string(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Scalar(Value::Null) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    /// So that a trigger with no data suits a job whose arguments are a unit struct.
    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        match self {
            Self::Text(variant) => visitor.visit_enum(BorrowedStrDeserializer::new(variant)),
            Self::Object(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries::of(entries)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit seq tuple tuple_struct map struct identifier ignored_any
    }
}

struct Items<'de>(std::iter::Enumerate<std::slice::Iter<'de, Value>>);

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = DataError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let read = |(index, item): (usize, &'de Value)| {
            (seed.deserialize(Lenient::from(item))).map_err(|error| error.under(index))
        };
        self.0.next().map(read).transpose()
    }
}

struct Entries<'de>(std::iter::Peekable<serde_json::map::Iter<'de>>);

impl<'de> Entries<'de> {
    fn of(entries: &'de Map<String, Value>) -> Self {
        Self(entries.iter().peekable())
    }
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = DataError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let key = self.0.peek().map(|&(key, _)| Lenient::Text(key));
        key.map(|key| seed.deserialize(key)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let (key, value) = (self.0.next()).ok_or_else(|| Error::custom("a value is missing"))?;
        (seed.deserialize(Lenient::from(value))).map_err(|error| error.under(key))
    }
}
