//! What the command is told.

use std::fmt;

use hostling::scheduler::RunId;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    JobFailed,
    JobOverdue,
    ServiceFailed,
    StoreAway,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Firing,
    Resolved,
}

#[derive(Clone, Serialize)]
pub struct Alert {
    pub kind: Kind,
    pub status: Status,
    pub summary: String,
    pub job: Option<String>,
    pub run: Option<RunId>,
    pub service: Option<String>,
    pub error: Option<String>,
    pub output: Option<String>,
    pub at: Timestamp,
}

impl Alert {
    /// `subject` is the name of the job or service.
    pub fn firing(kind: Kind, subject: &str, summary: String) -> Self {
        let subject_if = |applies: bool| applies.then(|| subject.to_owned());
        Self {
            kind,
            status: Status::Firing,
            summary,
            job: subject_if(matches!(kind, Kind::JobFailed | Kind::JobOverdue)),
            run: None,
            service: subject_if(kind == Kind::ServiceFailed),
            error: None,
            output: None,
            at: Timestamp::now(),
        }
    }

    pub fn resolved(kind: Kind, subject: &str) -> Self {
        let summary = match kind {
            Kind::JobFailed | Kind::JobOverdue => format!("The job {subject} has succeeded again"),
            Kind::ServiceFailed => format!("The service {subject} has recovered"),
            Kind::StoreAway => "The store answers again".to_owned(),
        };
        Self {
            status: Status::Resolved,
            ..Self::firing(kind, subject, summary)
        }
    }

    pub fn subject(&self) -> &str {
        let name = self.job.as_ref().or(self.service.as_ref());
        name.map_or(STORE, String::as_str)
    }
}

/// The subject of [`Kind::StoreAway`].
pub const STORE: &str = "store";

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
