//! What `measure` found. Its JSON is a stored format, which `--against` reads back.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::minimize::Minimization;
use super::{Error, Home, Machine};
use crate::denial::Group;
use crate::text;

const FORMAT: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MeasureReport {
    format: u64,
    pub host: Machine,
    /// What was weaker than usual on this host.
    #[serde(default)]
    pub warnings: Vec<String>,
    pub tools: Vec<Tool>,
    pub guards: Vec<Guard>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub minimization: Option<Minimization>,
}

/// One probe's results.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub status: ProbeStatus,
    pub version: Option<String>,
    /// Why the status is not `pass`.
    pub detail: Option<String>,
    /// What to change, in the user's own setup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    pub seconds: Option<f64>,
    /// The result in each home. `status` is the first that is not a pass.
    #[serde(default)]
    pub homes: Vec<HomeResult>,
    /// The templates in use, with those that they extend.
    #[serde(default)]
    pub templates: Vec<String>,
    pub grants: Vec<ReportedGrant>,
    pub denials: Vec<Group>,
    /// Why denials are missing, in part or whole.
    pub denials_gap: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HomeResult {
    pub home: Home,
    pub status: ProbeStatus,
    pub detail: Option<String>,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProbeStatus {
    Pass,
    /// Fails in the sandbox, and passes with files open.
    Fail,
    /// Hangs in the sandbox, and passes with files open.
    Timeout,
    /// Not installed.
    #[default]
    Skip,
    /// Fails with files open too.
    Broken,
}

/// A path that a probe could reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportedGrant {
    /// `read` or `write`.
    pub access: String,
    pub path: String,
    /// `baseline`, `template NAME` and so on.
    pub origin: String,
}

/// An attempt that the sandbox must refuse.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Guard {
    pub name: String,
    /// It worked without the sandbox, and was refused inside.
    pub held: bool,
    /// Why it does not count as held.
    pub detail: Option<String>,
}

impl MeasureReport {
    pub fn new(host: Machine, tools: Vec<Tool>, guards: Vec<Guard>) -> MeasureReport {
        MeasureReport {
            format: FORMAT,
            host,
            warnings: Vec::new(),
            tools,
            guards,
            minimization: None,
        }
    }

    /// Reads what `--format json` printed.
    pub fn load(path: &Path) -> Result<MeasureReport, Error> {
        let unusable = |reason: String| Error::MeasureReport {
            path: path.to_owned(),
            reason,
        };
        let json: serde_json::Value = serde_json::from_str(&text::read_file(path)?)
            .map_err(|error| unusable(format!("it is not JSON ({error})")))?;
        match json["format"].as_u64() {
            Some(FORMAT) => serde_json::from_value(json).map_err(|e| unusable(e.to_string())),
            Some(other) => Err(unusable(format!(
                "it has format {other}, and this sbgen reads {FORMAT}"
            ))),
            None => Err(unusable("it has no `format` number".to_owned())),
        }
    }

    /// Whether each installed tool passed and each guard held.
    pub fn succeeded(&self) -> bool {
        let fine = |tool: &Tool| matches!(tool.status, ProbeStatus::Pass | ProbeStatus::Skip);
        self.tools.iter().all(fine) && self.guards.iter().all(|guard| guard.held)
    }
}

impl fmt::Display for ProbeStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
