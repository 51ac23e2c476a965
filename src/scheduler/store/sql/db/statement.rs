//! Statements and rows, in a form that suits both databases: every value is an integer or text.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;

/// The values of one parameter.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Cells {
    Ints(Vec<Option<i64>>),
    Texts(Vec<Option<String>>),
}

impl Cells {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Ints(cells) => cells.len(),
            Self::Texts(cells) => cells.len(),
        }
    }
}

/// What can be a parameter.
pub(crate) trait Scalar: Sized {
    fn cells(values: impl Iterator<Item = Option<Self>>) -> Cells;
}

impl<T: Scalar> Scalar for Option<T> {
    fn cells(values: impl Iterator<Item = Option<Self>>) -> Cells {
        T::cells(values.map(Option::flatten))
    }
}

macro_rules! integers {
    ($($type:ty: $convert:expr,)*) => {$(
        impl Scalar for $type {
            fn cells(values: impl Iterator<Item = Option<Self>>) -> Cells {
                Cells::Ints(values.map(|value| value.map($convert)).collect())
            }
        }
    )*};
}

integers! {
    i64: i64::from,
    u32: i64::from,
    bool: i64::from,
    usize: |count| i64::try_from(count).unwrap_or(i64::MAX),
    Timestamp: Timestamp::as_microsecond,
}

impl Scalar for String {
    fn cells(values: impl Iterator<Item = Option<Self>>) -> Cells {
        // PostgreSQL refuses NUL. What is stored is JSON or a checked name, so one can only be in a
        // name that is looked up, where another control character matches just as little.
        let storable = |text: String| match text.contains('\0') {
            true => text.replace('\0', "\u{1}"),
            false => text,
        };
        Cells::Texts(values.map(|value| value.map(storable)).collect())
    }
}

impl Scalar for &str {
    fn cells(values: impl Iterator<Item = Option<Self>>) -> Cells {
        String::cells(values.map(|value| value.map(String::from)))
    }
}

#[derive(Debug)]
pub(super) enum Parameter {
    One(Cells),
    List(Cells),
}

/// SQL with up to nine parameters, `$1` to `$9`.
#[derive(Debug)]
pub(crate) struct Statement {
    text: Cow<'static, str>,
    pub(super) parameters: Vec<Parameter>,
}

pub(crate) fn sql(text: impl Into<Cow<'static, str>>) -> Statement {
    Statement {
        text: text.into(),
        parameters: Vec::new(),
    }
}

impl Statement {
    pub(crate) fn bind<T: Scalar>(mut self, value: T) -> Self {
        let cell = T::cells(std::iter::once(Some(value)));
        self.parameters.push(Parameter::One(cell));
        self
    }

    /// Binds a parameter that is written `IN $n`.
    pub(crate) fn list<T: Scalar>(mut self, values: impl IntoIterator<Item = T>) -> Self {
        let cells = T::cells(values.into_iter().map(Some));
        self.parameters.push(Parameter::List(cells));
        self
    }

    /// The text, with each `IN $n` spelt as `in_list` does.
    pub(super) fn text(&self, in_list: impl Fn(usize) -> String) -> String {
        let mut text = self.text.to_string();
        for (parameter, number) in self.parameters.iter().zip(1..) {
            if let Parameter::List(_) = parameter {
                text = text.replace(&format!("IN ${number}"), &in_list(number));
            }
        }
        text
    }
}

/// An insert of one row for each item.
pub(crate) struct Insert<'a, T> {
    items: &'a [T],
    batch: Batch,
}

/// Rows to insert, column by column.
#[derive(Debug)]
pub(crate) struct Batch {
    table: &'static str,
    names: Vec<&'static str>,
    pub(super) columns: Vec<Cells>,
    clauses: &'static str,
}

pub(crate) fn insert<'a, T>(table: &'static str, items: &'a [T]) -> Insert<'a, T> {
    let batch = Batch {
        table,
        names: Vec::new(),
        columns: Vec::new(),
        clauses: "",
    };
    Insert { items, batch }
}

impl<'a, T> Insert<'a, T> {
    pub(crate) fn column<V: Scalar>(
        mut self,
        name: &'static str,
        value: impl FnMut(&'a T) -> V,
    ) -> Self {
        self.batch.names.push(name);
        let cells = V::cells(self.items.iter().map(value).map(Some));
        self.batch.columns.push(cells);
        self
    }

    pub(crate) fn plain(self) -> Batch {
        self.batch
    }

    /// Ends the statement with its `ON CONFLICT` and `RETURNING` clauses.
    pub(crate) fn ending(mut self, clauses: &'static str) -> Batch {
        self.batch.clauses = clauses;
        self.batch
    }
}

impl Batch {
    /// The statement. `value` spells the column of that index, and `source` what they come from.
    pub(super) fn text(&self, value: impl Fn(usize) -> String, source: &str) -> String {
        let Self { table, clauses, .. } = self;
        let names = self.names.join(", ");
        let values = Vec::from_iter((0..self.names.len()).map(value)).join(", ");
        format!("INSERT INTO {table} ({names}) SELECT {values} {source} {clauses}")
    }

    pub(super) fn len(&self) -> usize {
        self.columns.first().map_or(0, Cells::len)
    }
}

#[derive(Debug)]
pub(super) enum Value {
    Null,
    Int(i64),
    Text(String),
}

/// A row, read from left to right. The schema vouches for the types.
#[derive(Debug)]
pub(crate) struct Row(pub(super) std::vec::IntoIter<Value>);

impl Row {
    pub(crate) fn maybe_int(&mut self) -> Option<i64> {
        match self.0.next()? {
            Value::Int(number) => Some(number),
            _ => None,
        }
    }

    pub(crate) fn maybe_text(&mut self) -> Option<String> {
        match self.0.next()? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn maybe_time(&mut self) -> Option<Timestamp> {
        let micros = self.maybe_int()?;
        Some(Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX))
    }

    pub(crate) fn int(&mut self) -> i64 {
        self.maybe_int().unwrap_or_default()
    }

    pub(crate) fn count<T: TryFrom<i64> + Default>(&mut self) -> T {
        self.int().try_into().unwrap_or_default()
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.int() != 0
    }

    pub(crate) fn text(&mut self) -> String {
        self.maybe_text().unwrap_or_default()
    }

    pub(crate) fn time(&mut self) -> Timestamp {
        self.maybe_time().unwrap_or_default()
    }
}
