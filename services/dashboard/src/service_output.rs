//! What services have last written.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

const MAX_BYTES: usize = 16 << 10;

/// The last 16 KiB that each service has written, for the dashboard to show. It lasts through a
/// service's restarts, and is cheap to clone.
///
/// ```
/// use hostling_dashboard::{Dashboard, ServiceOutput};
///
/// let output = ServiceOutput::default();
/// let dashboard = Dashboard::new("127.0.0.1:9190").service_output(output.clone());
/// output.write_line("importer", "fetched 120 orders");
/// ```
#[derive(Clone, Default)]
pub struct ServiceOutput(Arc<Mutex<HashMap<String, String>>>);

impl ServiceOutput {
    /// Adds a line to the output of the service of that name.
    pub fn write_line(&self, service: &str, line: &str) {
        let mut all = self.0.lock();
        let output = all.entry(service.into()).or_default();
        output.push_str(line);
        output.push('\n');
        // Trimming only at twice the limit keeps the cost for each byte constant.
        if output.len() > 2 * MAX_BYTES {
            *output = tail(output).into();
        }
    }

    /// What the service of that name has last written.
    pub fn of(&self, service: &str) -> String {
        let all = self.0.lock();
        all.get(service).map_or("", |text| tail(text)).into()
    }
}

/// It leaves the output out, which may hold anything.
impl std::fmt::Debug for ServiceOutput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ServiceOutput(..)")
    }
}

/// Whether it is as long as is kept, less a character that the cut may have split.
pub(crate) fn is_cut(output: &str) -> bool {
    output.len() + char::MAX.len_utf8() > MAX_BYTES
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_BYTES))..]
}
