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

    #[cfg(feature = "postgres")]
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Ints(cells) => 8 * cells.len(),
            Self::Texts(cells) => cells.iter().flatten().map(String::len).sum(),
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
    u64: |count| i64::try_from(count).unwrap_or(i64::MAX),
    bool: i64::from,
    usize: |count| i64::try_from(count).unwrap_or(i64::MAX),
    Timestamp: Timestamp::as_microsecond,
}

impl Scalar for String {
    fn cells(values: impl Iterator<Item = Option<Self>>) -> Cells {
        // PostgreSQL refuses NUL. Stored text is JSON or a checked name, so a NUL can only be in a name
        // that is looked up. Another control character in its place matches nothing either.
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

#[cfg(feature = "postgres")]
impl Parameter {
    pub(super) fn cells(&self) -> &Cells {
        let (Self::One(cells) | Self::List(cells)) = self;
        cells
    }
}

/// SQL in which each `$` begins the number of a parameter.
#[derive(Debug)]
pub(crate) struct Statement {
    text: Cow<'static, str>,
    pub(super) parameters: Vec<Parameter>,
    pub(super) may_take_long: bool,
    pub(super) expected_rows: Option<usize>,
    pub(super) is_private: bool,
}

pub(crate) fn sql(text: impl Into<Cow<'static, str>>) -> Statement {
    Statement {
        text: text.into(),
        parameters: Vec::new(),
        may_take_long: false,
        expected_rows: None,
        is_private: false,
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
    pub(super) fn without_timeout(mut self) -> Self {
        self.may_take_long = true;
        self
    }

    /// Fails the transaction unless the statement gives that many rows, so statements that rely on that
    /// can be queued behind it. The rows themselves may be left out of the answer.
    pub(crate) fn expecting(mut self, rows: usize) -> Self {
        self.expected_rows = Some(rows);
        self
    }

    /// Sets whether the parameters include what a job has written, which must stay out of logs.
    pub(crate) fn private(mut self, is_private: bool) -> Self {
        self.is_private = is_private;
        self
    }

    pub(super) fn with_text(mut self, text: String) -> Self {
        self.text = text.into();
        self
    }

    /// The text, with lists spelt by these patterns, in which `$` stands for the parameter.
    pub(super) fn text(&self, in_list: &str, each: &str) -> String {
        let mut pieces = self.text.split('$');
        let mut text = String::from_iter(pieces.next());
        for piece in pieces {
            let (number, rest) = split_number(piece);
            let is_list = matches!(self.parameters.get(number - 1), Some(Parameter::List(_)));
            let mut patterns = [("IN ", in_list), ("EACH ", each)].into_iter();
            let (word, pattern) =
                (patterns.find(|(word, _)| is_list && text.ends_with(word))).unwrap_or(("", "$"));
            text.truncate(text.len() - word.len());
            text.extend([&pattern.replace('$', &format!("${number}")), rest]);
        }
        text
    }
}

/// Splits the text after a `$` into the parameter's number and the rest.
pub(super) fn split_number(text: &str) -> (usize, &str) {
    let rest = text.trim_start_matches(|it: char| it.is_ascii_digit());
    let number = text[..text.len() - rest.len()].parse();
    (number.expect("a parameter"), rest)
}

/// A statement with one row for each item, as it is being built.
pub(crate) struct Rows<'a, T> {
    items: &'a [T],
    batch: Batch,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Use {
    Insert(&'static str),
    /// The first column has the rows' ids, in ascending order.
    Update(&'static str),
    /// The rows replace `{rows}` in the clauses.
    Subquery,
}

/// Rows for one statement, column by column.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(super) used_for: Use,
    pub(super) names: Vec<&'static str>,
    pub(super) columns: Vec<Cells>,
    /// The statement's closing clauses, or all of it for `Use::Subquery`. Its parameters come before the
    /// columns'.
    pub(super) clauses: Statement,
    /// Assignments that are the same for every row, each followed by a comma.
    pub(super) constants: &'static str,
}

pub(crate) fn insert<'a, T>(table: &'static str, items: &'a [T]) -> Rows<'a, T> {
    let mut rows = rows(items);
    rows.batch.used_for = Use::Insert(table);
    rows
}

/// Rows to use [within](Rows::within) a statement.
pub(crate) fn rows<T>(items: &[T]) -> Rows<'_, T> {
    let batch = Batch {
        used_for: Use::Subquery,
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
    let mut rows = rows(items).column("id", id);
    rows.batch.used_for = Use::Update(table);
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

    /// Uses the rows as the subquery `{rows}` in `statement`. For an insert, `statement` is the closing
    /// clauses.
    pub(crate) fn within(mut self, statement: Statement) -> Batch {
        self.batch.clauses = statement;
        self.batch
    }

    /// Ends an insert with its `ON CONFLICT` and `RETURNING` clauses.
    pub(crate) fn ending(self, clauses: &'static str) -> Batch {
        self.within(sql(clauses))
    }

    /// Adds constant assignments to an update, and the clauses that follow its `WHERE id = ...`.
    pub(crate) fn also(mut self, constants: &'static str, clauses: Statement) -> Batch {
        (self.batch.constants, self.batch.clauses) = (constants, clauses);
        self.batch
    }
}

impl Batch {
    /// The statement's SQL. `value` gives the SQL for the column with that index. `source` is what an
    /// insert selects from, or how an update finds its rows.
    pub(super) fn text(&self, value: impl Fn(usize) -> String, source: &str) -> String {
        let (constants, clauses) = (self.constants, &self.clauses.text);
        let list = |skip, item: fn(&str, String) -> String| {
            let names = self.names.iter().enumerate().skip(skip);
            Vec::from_iter(names.map(|(at, name)| item(name, value(at)))).join(", ")
        };
        let values = list(0, |name, value| format!("{value} AS {name}"));
        match self.used_for {
            Use::Update(table) => {
                let set = list(1, |name, value| format!("{name} = {value}"));
                format!("UPDATE {table} SET {constants} {set} {source} {clauses}")
            }
            Use::Insert(table) => {
                let names = self.names.join(", ");
                format!("INSERT INTO {table} ({names}) SELECT {values} {source} {clauses}")
            }
            Use::Subquery => clauses.replace("{rows}", &format!("(SELECT {values} {source})")),
        }
    }

    #[cfg(feature = "postgres")]
    pub(super) fn is_update(&self) -> bool {
        matches!(self.used_for, Use::Update(_))
    }

    pub(super) fn len(&self) -> usize {
        self.columns.first().map_or(0, Cells::len)
    }
}
