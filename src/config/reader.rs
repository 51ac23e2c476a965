//! The serde deserializer over configuration values.
//!
//! It goes by what the target type asks for: text becomes a number, a boolean, an array or a
//! duration only on request, and a struct's list of fields is what exposes unknown keys.

use std::cell::RefCell;
use std::collections::BTreeMap;

use figment::value::{Dict, Value};
use serde::de::value::{BytesDeserializer, MapAccessDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Error, IntoDeserializer, Visitor};

use super::buffered::{self, Buffering, TrialChange, Wanted};
use super::duration::parse_duration;
use super::fault::Fault;
use super::key::{self, KeyPath};
use super::toml;

/// Sections that the host reads, which a struct for the whole file need not list.
const HOST_SECTIONS: [&str; 2] = ["host", "log"];

pub(super) fn is_host_section(path: &[String]) -> bool {
    matches!(path, [name] if key::resolve(name, &HOST_SECTIONS).is_some())
}

/// Keys found to be at fault. A reader steps over them, so that it can go on to find others.
pub(super) type Refused = RefCell<BTreeMap<KeyPath, Option<String>>>;

#[derive(Clone)]
pub(super) struct Reader<'a> {
    pub(super) value: &'a Value,
    pub(super) path: KeyPath,
    pub(super) refused: &'a Refused,
    pub(super) buffering: &'a Buffering<'a>,
}

impl<'a> Reader<'a> {
    fn child(&self, name: String, value: &'a Value) -> Option<Self> {
        let mut path = self.path.clone();
        path.push(name);
        let is_refused = self.refused.borrow().contains_key(&path);
        (!is_refused).then_some(Self {
            value,
            path,
            ..*self
        })
    }

    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        let path = self.path.clone();
        seed.deserialize(self).map_err(|fault| fault.at(|| path))
    }

    fn text(&self) -> Option<&'a str> {
        self.value.as_str().map(str::trim)
    }

    fn inline(&self) -> Option<Value> {
        toml::parse_inline(self.text()?)
    }

    fn with<'b>(self, value: &'b Value) -> Reader<'b>
    where
        'a: 'b,
    {
        Reader { value, ..self }
    }

    /// The entries of `table`, each under the spelling that `known` has for it.
    fn entries(&self, table: &'a Dict, known: Option<&[&'a str]>) -> Entries<'a> {
        let entry = |(written, value): (&'a String, &'a Value)| {
            let reader = self.child(written.clone(), value)?;
            match known {
                Some(known) => Some((reader.field(written, known)?, reader)),
                None => Some((written.as_str(), reader)),
            }
        };
        Entries {
            rest: Vec::from_iter(table.iter().filter_map(entry)).into_iter(),
            current: None,
            hides_fields: known.is_none(),
            extra_key: match self.buffering.trial {
                Some(TrialChange::Entry { table, key }) if table == self.path => Some(key),
                _ => None,
            },
        }
    }

    /// The field that this value's key names. If there is none, the key is refused.
    fn field(&self, written: &str, fields: &[&'a str]) -> Option<&'a str> {
        let field = key::resolve(written, fields);
        if field.is_none() {
            let mut known = fields.to_vec();
            if self.path.len() == 1 {
                known.extend(HOST_SECTIONS.iter().filter(|name| !fields.contains(name)));
            }
            if key::resolve(written, &known).is_none() {
                let message = key::unknown(written, &known);
                let mut refused = self.refused.borrow_mut();
                refused.insert(self.path.clone(), Some(message));
            }
        }
        field
    }

    fn duration<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Fault> {
        let duration = parse_duration(text).map_err(Fault::custom)?;
        let parts = [duration.as_secs(), duration.subsec_nanos().into()];
        visitor.visit_seq(SeqDeserializer::new(parts.into_iter()))
    }

    fn number<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let text = self.text().unwrap_or_default();
        if let Ok(number) = text.parse() {
            visitor.visit_u64(number)
        } else if let Ok(number) = text.parse() {
            visitor.visit_i64(number)
        } else if let Ok(number) = text.parse() {
            visitor.visit_f64(number)
        } else {
            self.unconverted(visitor)
        }
    }

    fn flag<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.text().and_then(toml::parse_flag) {
            Some(flag) => visitor.visit_bool(flag),
            None => self.unconverted(visitor),
        }
    }

    /// Hands serde's buffer the text, or what an earlier pass found that its type wants.
    fn buffer_text<'de, V: Visitor<'de>>(self, text: &str, visitor: V) -> Result<V::Value, Fault> {
        match self.buffering.trial {
            Some(TrialChange::Text(path)) if *path == self.path => {
                return visitor.visit_str(buffered::MARKER);
            }
            Some(_) => {}
            None => {
                let seen = (self.path.clone(), text.to_owned());
                self.buffering.seen.borrow_mut().texts.push(seen);
            }
        }
        match self.buffering.conversions.get(&self.path) {
            None => visitor.visit_str(text),
            Some(Wanted::Duration) => Self::duration(text, visitor),
            Some(Wanted::Flag) => self.flag(visitor),
            Some(Wanted::Other) => match self.inline() {
                Some(inline) => self.with(&inline).unconverted(visitor),
                None => self.number(visitor),
            },
        }
    }

    fn unconverted<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::String(_, text) => visitor.visit_str(text),
            Value::Char(_, letter) => visitor.visit_char(*letter),
            Value::Bool(_, flag) => visitor.visit_bool(*flag),
            Value::Num(_, number) => match (number.to_u128(), number.to_i128()) {
                (Some(whole), _) => match u64::try_from(whole) {
                    Ok(whole) => visitor.visit_u64(whole),
                    Err(_) => visitor.visit_u128(whole),
                },
                (_, Some(whole)) => match i64::try_from(whole) {
                    Ok(whole) => visitor.visit_i64(whole),
                    Err(_) => visitor.visit_i128(whole),
                },
                _ => visitor.visit_f64(number.to_f64().unwrap_or(f64::NAN)),
            },
            Value::Empty(..) => visitor.visit_unit(),
            Value::Dict(_, table) => visitor.visit_map(self.entries(table, None)),
            Value::Array(_, all) => {
                let readers = all.iter().enumerate();
                let readers = readers.filter_map(|(at, value)| self.child(key::element(at), value));
                let mut elements = Elements(readers);
                let read = visitor.visit_seq(&mut elements)?;
                match elements.0.count() {
                    0 => Ok(read),
                    extra => Err(Fault::custom(format_args!(
                        "the array is too long by {extra}"
                    ))),
                }
            }
        }
    }
}

macro_rules! numbers_from_text {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            self.number(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value.as_str() {
            Some(text) if buffered::is_buffer::<V::Value>() => self.buffer_text(text, visitor),
            _ => self.unconverted(visitor),
        }
    }

    numbers_from_text! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_f32 deserialize_f64
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.flag(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::Empty(..) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match (self.inline(), self.value) {
            (Some(inline), _) => self.with(&inline).deserialize_any(visitor),
            (None, Value::Empty(..)) => visitor.visit_seq(Elements(std::iter::empty())),
            (None, _) => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match (self.inline(), self.value) {
            (Some(inline), _) => self.with(&inline).deserialize_any(visitor),
            (None, Value::Empty(..)) => self.with(&Dict::new().into()).deserialize_any(visitor),
            (None, _) => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if let Some(inline) = self.inline() {
            return self.with(&inline).deserialize_struct(name, fields, visitor);
        }
        let is_duration = name == "Duration" && fields == ["secs", "nanos"];
        match self.value {
            Value::Dict(_, table) => visitor.visit_map(self.entries(table, Some(fields))),
            Value::String(_, text) if is_duration => Self::duration(text, visitor),
            Value::Num(_, number) if is_duration => {
                // Any number but zero lacks a unit.
                let is_zero = number.to_u128_lossy() == Some(0);
                Self::duration(if is_zero { "0" } else { "1" }, visitor)
            }
            Value::Empty(..) if is_duration => Err(Fault::custom("this key is missing")),
            // serde would fill a struct from an array by position, which nobody means in TOML.
            Value::Array(..) => Err(Fault::invalid_type(de::Unexpected::Seq, &visitor)),
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if let Some(inline) = self.inline() {
            return self.with(&inline).deserialize_enum(name, variants, visitor);
        }
        match self.value {
            Value::String(_, text) => {
                let variant = key::resolve(text, variants).unwrap_or(text);
                visitor.visit_enum(variant.into_deserializer())
            }
            Value::Dict(_, table) if table.len() == 1 => {
                let entries = self.entries(table, Some(variants));
                visitor.visit_enum(MapAccessDeserializer::new(entries))
            }
            _ => Err(Fault::custom(format_args!(
                "expected one of `{}`",
                variants.join("`, `")
            ))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct tuple_struct identifier
    }
}

struct Entries<'a> {
    rest: std::vec::IntoIter<(&'a str, Reader<'a>)>,
    current: Option<Reader<'a>>,
    hides_fields: bool,
    /// That of a [`TrialChange::Entry`], until its value has been read.
    extra_key: Option<&'a [u8]>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        if let Some(key) = self.extra_key {
            let key = match str::from_utf8(key) {
                Ok(name) => seed.deserialize(name.into_deserializer()),
                Err(_) => seed.deserialize(BytesDeserializer::new(key)),
            };
            return key.map(Some);
        }
        let Some((name, reader)) = self.rest.next() else {
            return Ok(None);
        };
        // Read as a value, a key can be a number or an enum too. What is noted is only for values.
        let buffering = Buffering {
            conversions: &BTreeMap::new(),
            trial: None,
            seen: RefCell::default(),
        };
        let key = Reader {
            value: &name.into(),
            path: reader.path.clone(),
            refused: reader.refused,
            buffering: &buffering,
        };
        self.current = Some(reader);
        key.read(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        if self.extra_key.take().is_some() {
            return seed.deserialize(BytesDeserializer::new(buffered::JUNK));
        }
        let current = self.current.take();
        let reader = current.ok_or_else(|| Fault::custom("a value was read before its key"))?;
        let Buffering { trial, seen, .. } = reader.buffering;
        if trial.is_none() && self.hides_fields && buffered::is_buffer::<S::Value>() {
            seen.borrow_mut().keys.push(reader.path.clone());
        }
        reader.read(seed)
    }
}

struct Elements<I>(I);

impl<'de, 'a, I: Iterator<Item = Reader<'a>>> de::SeqAccess<'de> for Elements<I> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.0.next().map(|reader| reader.read(seed)).transpose()
    }
}
