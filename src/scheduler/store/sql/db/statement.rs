//! Statements, in a form that suits both databases: every value is an integer or text.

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
    pub(super) may_take_long: bool,
}

pub(crate) fn sql(text: impl Into<Cow<'static, str>>) -> Statement {
    Statement {
        text: text.into(),
        parameters: Vec::new(),
        may_take_long: false,
    }
}

impl Statement {
    pub(crate) fn bind<T: Scalar>(mut self, value: T) -> Self {
        let cell = T::cells(std::iter::once(Some(value)));
        self.parameters.push(Parameter::One(cell));
        self
    }

    /// Binds a parameter that is written `IN $n`, or `EACH $n` for a table of one column, `value`.
    pub(crate) fn list<T: Scalar>(mut self, values: impl IntoIterator<Item = T>) -> Self {
        let cells = T::cells(values.into_iter().map(Some));
        self.parameters.push(Parameter::List(cells));
        self
    }

    /// Waits for its answer however long that takes.
    pub(super) fn unhurried(mut self) -> Self {
        self.may_take_long = true;
        self
    }

    /// The text, with lists spelt by these patterns, in which `$` stands for the parameter.
    pub(super) fn text(&self, in_list: &str, each: &str) -> String {
        let mut text = self.text.to_string();
        for (parameter, number) in self.parameters.iter().zip(1..) {
            if let Parameter::List(_) = parameter {
                let name = format!("${number}");
                text = text.replace(&format!("IN {name}"), &in_list.replace('$', &name));
                text = text.replace(&format!("EACH {name}"), &each.replace('$', &name));
            }
        }
        text
    }
}

/// A statement with one row for each item, as it is being built.
pub(crate) struct Rows<'a, T> {
    items: &'a [T],
    batch: Batch,
}

/// Rows to insert or update, column by column.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(super) table: &'static str,
    /// If so, the first column has the rows' ids, in ascending order.
    pub(super) is_update: bool,
    pub(super) names: Vec<&'static str>,
    pub(super) columns: Vec<Cells>,
    /// What ends the statement. Its parameters come before the columns'.
    pub(super) clauses: Statement,
    /// Assignments that are the same for every row, each followed by a comma.
    pub(super) constants: &'static str,
}

pub(crate) fn insert<'a, T>(table: &'static str, items: &'a [T]) -> Rows<'a, T> {
    let batch = Batch {
        table,
        is_update: false,
        names: Vec::new(),
        columns: Vec::new(),
        clauses: sql(""),
        constants: "",
    };
    Rows { items, batch }
}

/// The items must be in ascending order of their ids. With text or nulls in a column, the cost is
/// quadratic on PostgreSQL, so give it a few hundred at a time.
pub(crate) fn update<'a, T>(
    table: &'static str,
    items: &'a [T],
    id: impl FnMut(&'a T) -> i64,
) -> Rows<'a, T> {
    let mut rows = insert(table, items).column("id", id);
    rows.batch.is_update = true;
    rows
}

impl<'a, T> Rows<'a, T> {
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

    /// Ends an insert with its `ON CONFLICT` and `RETURNING` clauses.
    pub(crate) fn ending(mut self, clauses: &'static str) -> Batch {
        self.batch.clauses = sql(clauses);
        self.batch
    }

    /// Gives an update more assignments, and what follows its `WHERE id = ...`.
    pub(crate) fn also(mut self, constants: &'static str, clauses: Statement) -> Batch {
        (self.batch.constants, self.batch.clauses) = (constants, clauses);
        self.batch
    }
}

impl Batch {
    /// The statement. `value` spells the column of that index. `source` is what an insert selects
    /// from, or how an update finds its rows.
    pub(super) fn text(&self, value: impl Fn(usize) -> String, source: &str) -> String {
        let (table, constants, clauses) = (self.table, self.constants, &self.clauses.text);
        let names = self.names.iter().enumerate();
        if self.is_update {
            let set = names
                .skip(1)
                .map(|(at, name)| format!("{name} = {}", value(at)));
            let set = Vec::from_iter(set).join(", ");
            return format!("UPDATE {table} SET {constants} {set} {source} {clauses}");
        }
        let values = Vec::from_iter(names.map(|(at, _)| value(at))).join(", ");
        let names = self.names.join(", ");
        format!("INSERT INTO {table} ({names}) SELECT {values} {source} {clauses}")
    }

    pub(super) fn len(&self) -> usize {
        self.columns.first().map_or(0, Cells::len)
    }
}
