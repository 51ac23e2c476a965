//! Rows, and how their results are printed.

use serde::Serialize;

/// One figure to compare.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub(crate) name: &'static str,
    unit: &'static str,
    higher_is_better: bool,
    against: Option<&'static str>,
}

impl Row {
    /// A row where less is better, such as a time or a size.
    pub const fn lower(name: &'static str, unit: &'static str) -> Self {
        Self {
            name,
            unit,
            higher_is_better: false,
            against: None,
        }
    }

    /// A row where more is better, such as a rate.
    pub const fn higher(name: &'static str, unit: &'static str) -> Self {
        Self {
            higher_is_better: true,
            ..Self::lower(name, unit)
        }
    }

    /// Takes the ratio against this peer, and not against the best one.
    pub const fn against(self, peer: &'static str) -> Self {
        Self {
            against: Some(peer),
            ..self
        }
    }
}

/// The medians of one row.
pub(crate) struct Outcome<'a> {
    pub row: &'a Row,
    pub ours: f64,
    pub peers: Vec<(&'static str, f64)>,
    pub skipped: &'a [&'static str],
}

#[derive(Serialize)]
struct JsonLine<'a> {
    row: &'a str,
    ours: f64,
    peer: Option<f64>,
    peer_name: Option<&'a str>,
    unit: &'a str,
    ratio: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    skipped: &'a [&'a str],
}

impl Outcome<'_> {
    /// Above 1 when ours is better.
    fn ratio(&self, peer: f64) -> f64 {
        if self.row.higher_is_better {
            self.ours / peer
        } else {
            peer / self.ours
        }
    }

    /// The peer that the ratio is taken against.
    fn rival(&self) -> Option<(&'static str, f64)> {
        let peers = self.peers.iter().copied();
        peers
            .filter(|(name, _)| self.row.against.is_none_or(|against| against == *name))
            .min_by(|a, b| self.ratio(a.1).total_cmp(&self.ratio(b.1)))
    }

    pub fn json(&self) -> String {
        let rival = self.rival();
        let line = JsonLine {
            row: self.row.name,
            ours: rounded(self.ours),
            peer: rival.map(|(_, figure)| rounded(figure)),
            peer_name: rival.map(|(name, _)| name),
            unit: self.row.unit,
            ratio: rival.map(|(_, figure)| rounded(self.ratio(figure))),
            skipped: self.skipped,
        };
        serde_json::to_string(&line).expect("plain fields serialise")
    }

    pub fn table_line(&self) -> String {
        let Row { name, unit, .. } = self.row;
        let ratio = match self.rival() {
            Some((rival, figure)) => format!("{:>7.2}x {rival}", self.ratio(figure)),
            None => format!("{:>8} no peer", "-"),
        };
        let measured = self
            .peers
            .iter()
            .map(|(peer, figure)| format!("{peer} {} {unit}", rounded(*figure)));
        let skipped = self.skipped.iter().map(|peer| format!("{peer} skipped"));
        let peers = measured.chain(skipped).collect::<Vec<_>>().join(", ");
        let line = format!(
            "{name:<18} {:>10} {unit:<4} {ratio:<36} {peers}",
            rounded(self.ours)
        );
        line.trim_end().to_owned()
    }
}

/// Four significant digits, which is more than any of these measurements holds.
fn rounded(figure: f64) -> f64 {
    format!("{figure:.3e}")
        .parse()
        .expect("a printed float reads back")
}
