//! Any bytes can be read as a log, and each denial in them grouped and turned into a target.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sbgen::internals::denial::{Log, group, table};
use sbgen::internals::sbpl::Target;

fuzz_target!(|bytes: &[u8]| {
    let denials: Vec<_> = Log::new(bytes).map_while(Result::ok).collect();
    table(&group(&denials)).to_markdown();
    for denial in &denials {
        if let (Some(operation), Some(target)) = (denial.operation.known(), &denial.target) {
            let _ = Target::parse(operation, &target.to_string());
        }
    }
});
