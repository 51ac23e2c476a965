//! Serialises a duration as a number of seconds, which is what scripts that read JSON expect.

use std::time::Duration;

use serde::{Serialize, Serializer};

pub(super) fn serialize<S: Serializer>(
    duration: &(impl Into<Option<Duration>> + Copy),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let seconds = (*duration).into().map(|it| it.as_secs_f64());
    seconds.serialize(serializer)
}
