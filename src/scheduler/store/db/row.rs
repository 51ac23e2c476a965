//! Reading what a statement gives back.

use jiff::Timestamp;
use serde::Deserialize;

use crate::scheduler::model::{JobKey, Result, SchedulerError};

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub(super) enum Value {
    Null,
    Int(i64),
    Text(String),
}

/// A row, read from left to right.
#[derive(Debug)]
pub(crate) struct Row {
    values: std::vec::IntoIter<Value>,
    columns: usize,
}

impl Row {
    pub(super) fn new(values: Vec<Value>) -> Self {
        let (columns, values) = (values.len(), values.into_iter());
        Self { values, columns }
    }

    /// Parses a row that was returned as one column holding a JSON array.
    pub(crate) fn of_json(array: &str) -> Result<Self> {
        let values = serde_json::from_str(array);
        (values.map(Self::new)).map_err(|error| SchedulerError::Store(error.into()))
    }

    /// Reads the next columns as a `T`. A column that is missing or has the wrong type is an error.
    pub(crate) fn get<T: FromRow>(&mut self) -> Result<T> {
        T::from_row(self)
    }

    fn next<T>(&mut self, wanted: &str, read: impl FnOnce(Value) -> Option<T>) -> Result<T> {
        let column = self.columns - self.values.len() + 1;
        self.values.next().and_then(read).ok_or_else(|| {
            SchedulerError::Store(format!("column {column} of a row is not {wanted}").into())
        })
    }

    /// Reads an integer column, and decodes it with `read`. `wanted` describes the value in the error.
    pub(crate) fn coded<T>(
        &mut self,
        wanted: &str,
        read: impl FnOnce(i64) -> Option<T>,
    ) -> Result<T> {
        self.next(wanted, |value| match value {
            Value::Int(number) => read(number),
            _ => None,
        })
    }
}

/// What one or more columns can be read as.
pub(crate) trait FromRow: Sized {
    fn from_row(row: &mut Row) -> Result<Self>;
}

/// `None` if the next column is null, in which case only that one column is consumed.
impl<T: FromRow> FromRow for Option<T> {
    fn from_row(row: &mut Row) -> Result<Self> {
        match row.values.as_slice() {
            [Value::Null, ..] => row.next("null", |_| Some(None)),
            _ => row.get().map(Some),
        }
    }
}

impl FromRow for String {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.next("text", |value| match value {
            Value::Text(text) => Some(text),
            _ => None,
        })
    }
}

impl FromRow for JobKey {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.get::<String>().map(Self::from)
    }
}

macro_rules! integers {
    ($($type:ty: $wanted:literal, $read:expr;)*) => {$(
        impl FromRow for $type {
            fn from_row(row: &mut Row) -> Result<Self> {
                row.coded($wanted, $read)
            }
        }
    )*};
}

integers! {
    i64: "an integer", Some;
    u32: "a count", |number| number.try_into().ok();
    u64: "a count", |number| number.try_into().ok();
    usize: "a count", |number| number.try_into().ok();
    bool: "a flag", |number| Some(number != 0);
    Timestamp: "a time", |micros| Timestamp::from_microsecond(micros).ok();
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: FromRow, $($rest: FromRow),*> FromRow for ($first, $($rest),*) {
            fn from_row(row: &mut Row) -> Result<Self> {
                Ok((row.get()?, $(row.get::<$rest>()?),*))
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_mistyped_column_is_an_error_that_names_it() {
        let row = || Row::new(vec![Value::Int(-1), Value::Null]);
        assert_eq!(row().get::<(i64, Option<String>)>().unwrap(), (-1, None));
        for (error, expected) in [
            (row().get::<String>().err(), "column 1 of a row is not text"),
            (row().get::<u32>().err(), "column 1 of a row is not a count"),
            (row().get::<(i64, i64)>().err(), "column 2"),
            (
                row().get::<(i64, Option<i64>, Option<i64>)>().err(),
                "column 3",
            ),
        ] {
            assert!(format!("{:?}", error.unwrap()).contains(expected));
        }
    }
}
