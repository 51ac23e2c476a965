//! Several statements in one round trip.
//!
//! sqlx waits for the answer to each statement that has parameters. A script has none, so its
//! values are written into it as literals.

use std::fmt::Write;
use std::mem::take;

use foldhash::HashMap;
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Either, Executor, PgConnection};

use super::connection::{read_row, text_of};
use crate::scheduler::model::Result;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::error::{unexpected, with_timeout};
use crate::scheduler::store::db::statement::{Cells, Parameter, Statement, split_number};

/// A larger statement is cheaper with parameters, though it takes a round trip of its own.
const MAX_VALUE_BYTES: usize = 512 << 10;
const INVALID_TEXT: &str = "22P02";

#[derive(Default)]
pub(super) struct Script {
    text: String,
    /// One for each statement.
    answers: Vec<Answer>,
    /// Whether the connection stays on one server session, so that prepared statements can be reused.
    pub(super) may_prepare: bool,
    /// The numbers of the statements that are prepared on the server, and of those that this script
    /// prepares.
    prepared: HashMap<String, usize>,
    preparing: HashMap<String, usize>,
    last_number: usize,
}

impl Script {
    /// Whether the statement may go in a script. The server logs a failed script, so users' data stays out.
    pub(super) fn suits(statement: &Statement) -> bool {
        let bytes = statement.parameters.iter().map(|it| it.cells().bytes());
        !statement.is_private && bytes.sum::<usize>() <= MAX_VALUE_BYTES
    }

    pub(super) fn is_empty(&self) -> bool {
        self.answers.is_empty()
    }

    pub(super) fn push(&mut self, statement: &Statement) -> Answer {
        let mut text = text_of(statement);
        let mut values = Vec::from_iter(statement.parameters.iter().map(literal));
        if let Some(rows) = statement.expected_rows {
            values.push(("bigint", rows.to_string()));
            // Plain SQL has no other way to raise an error.
            text = format!(
                "WITH found AS ({text}) SELECT FROM (SELECT count(*) FROM found) AS found WHERE CAST(
                CASE count WHEN ${} THEN 'false' ELSE 'another node has taken over' END AS boolean)",
                values.len()
            );
        }
        match self.may_prepare && !values.is_empty() {
            true => self.add_prepared(text, values),
            false => self.add(&with_values(&text, &values)),
        }
    }

    fn add(&mut self, text: &str) -> Answer {
        self.text.extend([text, ";"]);
        let answer = Answer::default();
        self.answers.push(answer.clone());
        answer
    }

    /// Prepares the statement once, since planning takes longer than running for the few rows of a node
    /// that has no backlog.
    fn add_prepared(&mut self, text: String, values: Vec<Literal>) -> Answer {
        let (kinds, values): (Vec<_>, Vec<_>) = values.into_iter().unzip();
        let definition = format!("({}) AS {text}", kinds.join(", "));
        let known = (self.prepared.get(&definition)).or(self.preparing.get(&definition));
        let number = known.copied().unwrap_or_else(|| {
            self.last_number += 1;
            self.add(&format!(
                "PREPARE hostling_{}{definition}",
                self.last_number
            ));
            self.preparing.insert(definition, self.last_number);
            self.last_number
        });
        self.add(&format!("EXECUTE hostling_{number}({})", values.join(", ")))
    }

    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.answers.clear();
        self.preparing.clear();
    }

    pub(super) async fn run(&mut self, connection: &mut PgConnection) -> Result {
        let (text, preparing) = (take(&mut self.text), take(&mut self.preparing));
        let mut results = connection.fetch_many(AssertSqlSafe(text));
        let (mut answers, mut rows) = (take(&mut self.answers).into_iter(), Vec::new());
        let read = with_timeout(async {
            while let Some(result) = results.try_next().await? {
                match result {
                    Either::Right(row) => rows.push(read_row(row)?),
                    Either::Left(_) => {
                        answers.next().unwrap_or_default().fill(take(&mut rows));
                    }
                }
            }
            Ok(())
        });
        read.await.map_err(|error| match error.sqlstate() {
            Some(INVALID_TEXT) => unexpected(),
            _ => error,
        })?;
        self.prepared.extend(preparing);
        Ok(())
    }
}

/// A type, and a value as SQL.
type Literal = (&'static str, String);

/// Each value is a subquery, so that the statement is planned as it would be with parameters.
fn with_values(text: &str, values: &[Literal]) -> String {
    let mut pieces = text.split('$');
    let mut filled = String::from_iter(pieces.next());
    for piece in pieces {
        let (number, rest) = split_number(piece);
        let (kind, value) = &values[number - 1];
        _ = write!(filled, "(SELECT {value}::{kind})::{kind}{rest}");
    }
    filled
}

fn literal(parameter: &Parameter) -> Literal {
    let (kind, value) = match parameter {
        Parameter::One(Cells::Ints(cell)) => ("bigint", cell[0].map(|it| it.to_string())),
        Parameter::One(Cells::Texts(cell)) => ("text", cell[0].clone()),
        Parameter::List(Cells::Ints(cells)) => ("bigint[]", Some(array(cells, i64::to_string))),
        Parameter::List(Cells::Texts(cells)) => {
            ("text[]", Some(array(cells, |text| quote(text, '"', '\\'))))
        }
    };
    // An `E` string means the same whatever `standard_conforming_strings` is.
    let value = value.map(|value| format!("E{}", quote(&value, '\'', '\'')));
    (kind, value.unwrap_or("NULL".into()))
}

fn array<T>(cells: &[Option<T>], spell: impl Fn(&T) -> String) -> String {
    let cells = cells
        .iter()
        .map(|it| it.as_ref().map_or("NULL".into(), &spell));
    format!("{{{}}}", Vec::from_iter(cells).join(","))
}

/// Wraps the text in `mark`, with `escape` before each `mark` inside it. Backslashes are doubled.
fn quote(text: &str, mark: char, escape: char) -> String {
    let text = text.replace('\\', "\\\\");
    format!(
        "{mark}{}{mark}",
        text.replace(mark, &String::from_iter([escape, mark]))
    )
}
