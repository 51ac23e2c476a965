//! A [`Cron`] in configuration files and stores.

use std::fmt;

use jiff::tz::TimeZone;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::dialect::Dialect;
use super::expression::Cron;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    expression: String,
    dialect: Option<Dialect>,
    timezone: Option<NamedZone>,
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct NamedZone(#[serde(with = "super::zone")] TimeZone);

impl Table {
    fn into_cron<E: de::Error>(self) -> Result<Cron, E> {
        let cron = match self.dialect {
            Some(dialect) => Cron::parse_as(&self.expression, dialect),
            None => Cron::parse(&self.expression),
        };
        let cron = cron.map_err(E::custom)?;
        Ok(match self.timezone {
            Some(NamedZone(zone)) => cron.timezone(zone),
            None => cron,
        })
    }
}

impl Serialize for Cron {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let table = Table {
            expression: self.expression().to_owned(),
            dialect: Some(self.dialect()),
            timezone: self.given_zone().cloned().map(NamedZone),
        };
        table.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Cron {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(ExpressionOrTable)
        } else {
            // Binary formats cannot say which of the two comes next.
            Table::deserialize(deserializer)?.into_cron()
        }
    }
}

struct ExpressionOrTable;

impl<'de> Visitor<'de> for ExpressionOrTable {
    type Value = Cron;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cron expression, or a table of expression, dialect and timezone")
    }

    fn visit_str<E: de::Error>(self, expression: &str) -> Result<Cron, E> {
        Cron::parse(expression).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Cron, A::Error> {
        Table::deserialize(MapAccessDeserializer::new(map))?.into_cron()
    }
}
