//! Who may look, who may act, and what a browser may do with the answers.

pub(crate) mod access;
pub(crate) mod cross_site;
pub(crate) mod headers;
pub(crate) mod session;
