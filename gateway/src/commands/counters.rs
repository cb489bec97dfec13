use std::path::PathBuf;

use gateway_counters::{FIELDS, read_pinned};
use serde_json::{Map, Value};

use super::table::table;
use super::{Outcome, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// The gateway's ebpf.pin_dir
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/bpf/gateway")]
    pin_dir: PathBuf,
    /// Print {"ROUTE": {"delay": 5, "abort": 0, ...}} instead of a table
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let routes = read_pinned(&arguments.pin_dir)?;
    if arguments.json {
        let named = |totals: [u64; FIELDS.len()]| Value::from_iter(FIELDS.into_iter().zip(totals));
        let routes: Map<String, Value> = routes
            .into_iter()
            .map(|(route, totals)| (route, named(totals)))
            .collect();
        return print(format!("{:#}\n", Value::Object(routes)));
    }
    let mut rows = vec![
        std::iter::once("route")
            .chain(FIELDS)
            .map(str::to_owned)
            .collect(),
    ];
    rows.extend(routes.into_iter().map(|(route, totals)| {
        std::iter::once(route)
            .chain(totals.map(|count| count.to_string()))
            .collect()
    }));
    print(table(&rows))
}
