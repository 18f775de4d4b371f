//! The answer to "was it the sandbox?".

use std::fmt;

use serde::{Deserialize, Serialize};

/// When one text supports several verdicts, the earliest here is the one that matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhyVerdict {
    /// The sandbox refused on purpose.
    Protected,
    /// The sandbox refused, and no policy can or should allow it.
    NoFix,
    /// The sandbox refused, and a change of policy or environment mends it.
    Sandbox,
    NotSandbox,
    Unknown,
    /// The sandbox refused something that did not matter.
    Harmless,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    pub verdict: WhyVerdict,
    pub cause: String,
    pub fix: String,
    /// The fix under Claude Code's own sandbox, where that differs.
    pub claude_code: Option<String>,
    /// The name of the known error text that matched.
    pub signature: Option<String>,
    /// A public report of the same.
    pub source: Option<String>,
    /// The lines that the known error matched.
    #[serde(skip)]
    pub quote: String,
    /// Whether the same evidence often has another cause.
    #[serde(skip)]
    pub weak: bool,
    /// Whether it can happen without a denial being recorded.
    #[serde(skip)]
    pub unrecorded: bool,
    /// The template that the known error's fix offers.
    #[serde(skip)]
    pub template: Option<String>,
}

impl Diagnosis {
    pub fn new(verdict: WhyVerdict, cause: impl Into<String>, fix: impl Into<String>) -> Diagnosis {
        Diagnosis {
            verdict,
            cause: cause.into(),
            fix: fix.into(),
            claude_code: None,
            signature: None,
            source: None,
            quote: String::new(),
            weak: false,
            unrecorded: false,
            template: None,
        }
    }

    /// The answer for a setuid program.
    pub fn of_setuid(cause: String) -> Diagnosis {
        let fix = "Run it outside the sandbox. In place of ps or top, try `lsof`.";
        Diagnosis::new(WhyVerdict::NoFix, cause, fix)
    }

    pub fn in_claude_code(self, fix: impl Into<String>) -> Diagnosis {
        Diagnosis {
            claude_code: Some(fix.into()),
            ..self
        }
    }
}

impl WhyVerdict {
    pub fn meaning(self) -> &'static str {
        match self {
            WhyVerdict::Protected => "the sandbox refused this on purpose",
            WhyVerdict::NoFix => "it is the sandbox, and no grant helps",
            WhyVerdict::Sandbox => "it is the sandbox",
            WhyVerdict::NotSandbox => "it is not the sandbox",
            WhyVerdict::Unknown => "the evidence does not decide it",
            WhyVerdict::Harmless => "the sandbox refused something that did not stop the command",
        }
    }
}

impl fmt::Display for WhyVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
