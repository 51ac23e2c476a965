//! The stores: one suite that all must pass. Stored triggers go by the database's clock, so these
//! tests run in real time. They wait for conditions, and assert no speed.

mod conformance;
mod fixture;

conformance::suite!(memory, crate::fixture::Fixture::memory());
conformance::suite!(sqlite, crate::fixture::Fixture::sqlite());
conformance::suite!(
    #[ignore = "needs PostgreSQL: run scripts/test"]
    postgres,
    crate::fixture::Fixture::postgres()
);
