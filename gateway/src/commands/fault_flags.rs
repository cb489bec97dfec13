//! The flags that describe faults, and the node configuration that they stand for.

use std::num::NonZeroU64;
use std::str::FromStr;

use bytesize::ByteSize;
use clap::ArgGroup;
use gateway_policy::{Diagnostic, load_fault, parse_duration};
use serde_json::{Map, Value, json};

#[derive(clap::Args)]
#[command(next_help_heading = "Faults (each takes @SHARE, as in 503@0.5%)")]
#[command(group(ArgGroup::new("fault").required(true).multiple(true)))]
pub struct FaultFlags {
    /// Hold requests, as in 500ms@30%
    #[arg(long, group = "fault", value_name = "TIME", value_parser = delay)]
    delay: Option<Keys>,
    /// Answer with a status or a gRPC code, as in 503 or UNAVAILABLE
    #[arg(long, group = "fault", value_name = "STATUS", value_parser = abort)]
    abort: Option<Keys>,
    /// Break the connection: reset, close, garbage, hang, or hang:2s
    #[arg(long, group = "fault", value_name = "MODE", value_parser = interrupt)]
    interrupt: Option<Keys>,
    /// Slow the response body, as in 10KiB/s
    #[arg(long, group = "fault", value_name = "RATE", value_parser = throttle)]
    throttle: Option<Keys>,
    /// Drop packets from the origin, as in 10% (needs CAP_BPF)
    #[arg(long, group = "fault", value_name = "PERCENT", value_parser = packet_loss)]
    packet_loss: Option<Keys>,

    /// Only requests that pass this rule, as in 'http_x_tenant == acme'; all must hold
    #[arg(long = "match", value_name = "RULE", value_parser = rule, help_heading = "Gates")]
    rules: Vec<Value>,
    /// Sample and count by this template, as in '$http_x_user'
    #[arg(long, value_name = "TEMPLATE", value_parser = key, help_heading = "Gates")]
    key: Option<String>,
    /// Only the first N eligible requests
    #[arg(
        long,
        value_name = "N",
        value_parser = count,
        conflicts_with = "every",
        help_heading = "Gates"
    )]
    first: Option<NonZeroU64>,
    /// Only each Nth eligible request
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Gates")]
    every: Option<NonZeroU64>,
    /// Make the draws repeatable
    #[arg(long, value_name = "N", help_heading = "Gates")]
    seed: Option<u64>,

    /// Strike once the origin has answered, so that its work is done and its answer lost
    #[arg(long, conflicts_with = "packet_loss", help_heading = "Timing")]
    pub after_upstream: bool,
    /// Interrupt after this much of the response body
    #[arg(
        long,
        value_name = "BYTES",
        requires = "interrupt",
        conflicts_with = "after_events",
        help_heading = "Timing"
    )]
    after_bytes: Option<ByteSize>,
    /// Interrupt after this many server-sent events
    #[arg(
        long,
        value_name = "N",
        requires = "interrupt",
        help_heading = "Timing"
    )]
    after_events: Option<u64>,
}

type Keys = Map<String, Value>;

impl FaultFlags {
    pub fn needs_ebpf(&self) -> bool {
        self.packet_loss.is_some()
    }

    /// The `config` of a `fault-injection` node.
    pub fn node_config(&self) -> Value {
        let mut interrupt = self.interrupt.clone();
        if let Some(keys) = &mut interrupt {
            keys.extend(given([
                ("after_bytes", json!(self.after_bytes.map(|size| size.0))),
                ("after_events", json!(self.after_events)),
            ]));
        }
        let vars = json!((!self.rules.is_empty()).then_some([&self.rules]));
        let gate: Keys = given([
            ("vars", vars),
            ("key", json!(self.key)),
            ("first", json!(self.first)),
            ("every", json!(self.every)),
        ])
        .collect();
        let faults = [
            ("delay", &self.delay),
            ("abort", &self.abort),
            ("interrupt", &interrupt),
            ("throttle", &self.throttle),
            ("packet_loss", &self.packet_loss),
        ];
        let gated = faults.map(|(name, keys)| {
            (
                name,
                json!(
                    keys.clone()
                        .map(|keys| keys.into_iter().chain(gate.clone()).collect::<Keys>())
                ),
            )
        });
        Value::from_iter(
            given(gated).chain(given([("seed", json!(self.seed)), ("mark", json!(true))])),
        )
    }
}

/// The keys whose value is not null.
pub fn given<const N: usize>(keys: [(&str, Value); N]) -> impl Iterator<Item = (String, Value)> {
    keys.into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.to_owned(), value))
}

/// Reads `WHAT[@SHARE]`, and has the real loader check the result, so that the flag is blamed.
fn fault(
    name: &str,
    text: &str,
    example: &str,
    read: impl FnOnce(&str) -> Option<Value>,
) -> Result<Keys, String> {
    let advice = |cause: &str| {
        format!(
            "{cause}; write it as in --{} {example}",
            name.replace('_', "-")
        )
    };
    let (what, share) = text
        .split_once('@')
        .map_or((text, None), |(what, share)| (what, Some(share)));
    let Some(Value::Object(mut keys)) = read(what.trim()) else {
        return Err(advice(&format!("{what:?} cannot be read")));
    };
    if let Some(share) = share {
        match per_million(share).ok_or_else(|| {
            advice("the share after @ must end in %, and be from 0% to 100% in steps of 0.0001%")
        })? {
            whole if whole % 10_000 == 0 => {
                keys.insert("percentage".to_owned(), json!(whole / 10_000))
            }
            fine => keys.insert("per_million".to_owned(), json!(fine)),
        };
    }
    first_error(&json!({name: keys})).map_or(Ok(keys), |cause| Err(advice(&cause)))
}

fn first_error(config: &Value) -> Option<String> {
    let diagnostics = load_fault(config, true).diagnostics;
    diagnostics
        .iter()
        .find(|diagnostic| diagnostic.is_error())
        .map(in_one_line)
}

fn in_one_line(diagnostic: &Diagnostic) -> String {
    match &diagnostic.help {
        Some(help) => format!("{} ({help})", diagnostic.message),
        None => diagnostic.message.clone(),
    }
}

pub fn count(text: &str) -> Result<NonZeroU64, &'static str> {
    text.parse()
        .map_err(|_| "expected a whole number, 1 or more")
}

/// What a file is only warned of is refused here, since an experiment's warnings go to the
/// gateway's log. A key that never varies turns a share of 5% into all requests or none.
fn key(template: &str) -> Result<String, String> {
    let loaded = load_fault(&json!({"delay": {"duration": 0, "key": template}}), true);
    match loaded.diagnostics.first() {
        Some(doubt) => Err(format!(
            "{}; write it as in --key '$http_x_user', in single quotes so that the shell keeps the $",
            doubt.message
        )),
        None => Ok(template.to_owned()),
    }
}

/// The percent sign is required: `0.5` could mean half, or half a percent.
pub fn per_million(percent: &str) -> Option<u32> {
    let exact = percent.trim().strip_suffix('%')?.parse::<f64>().ok()? * 10_000.0;
    ((0.0..=1e6).contains(&exact) && (exact - exact.round()).abs() < 1e-6)
        .then(|| exact.round() as u32)
}

fn delay(text: &str) -> Result<Keys, String> {
    fault("delay", text, "500ms@30%", |time| {
        parse_duration(time).map(|_| json!({"duration": time}))
    })
}

fn abort(text: &str) -> Result<Keys, String> {
    fault(
        "abort",
        text,
        "503@0.5%, or --abort UNAVAILABLE",
        |status| {
            if status.starts_with(char::is_alphabetic) {
                Some(json!({"grpc_status": status}))
            } else {
                Some(json!({"http_status": status.parse::<i64>().ok()?}))
            }
        },
    )
}

fn interrupt(text: &str) -> Result<Keys, String> {
    fault(
        "interrupt",
        text,
        "reset@5%, or --interrupt hang:2s",
        |mode| {
            Some(mode.split_once(':').map_or_else(
                || json!({"mode": mode}),
                |(mode, time)| json!({"mode": mode, "duration": time}),
            ))
        },
    )
}

fn throttle(text: &str) -> Result<Keys, String> {
    fault("throttle", text, "10KiB/s", |rate| {
        Some(
            json!({"bytes_per_second": ByteSize::from_str(rate.strip_suffix("/s").unwrap_or(rate)).ok()?.0}),
        )
    })
}

fn packet_loss(text: &str) -> Result<Keys, String> {
    fault("packet_loss", text, "10%", |loss| {
        Some(json!({"loss": f64::from(per_million(loss)?) / 10_000.0}))
    })
}

/// Reads `VARIABLE [!] OPERATOR VALUE`. The value is text, or for `in` and `ipmatch` a list.
fn rule(text: &str) -> Result<Value, String> {
    fn word(text: &str) -> Option<(&str, &str)> {
        text.trim_start().split_once(char::is_whitespace)
    }
    fn unquoted(text: &str) -> &str {
        let text = text.trim();
        ['"', '\'']
            .into_iter()
            .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
            .unwrap_or(text)
    }
    let advice = |cause: &str| format!("{cause}; write it as in --match 'http_x_tenant == acme'");
    let incomplete =
        || advice("a rule is a variable, an operator and a value, with spaces between");
    let (variable, rest) = word(text).ok_or_else(incomplete)?;
    let (mut operator, mut value) = word(rest).ok_or_else(incomplete)?;
    let mut rule = vec![json!(variable.trim_start_matches('$'))];
    if operator == "!" {
        rule.push(json!(operator));
        (operator, value) = word(value).ok_or_else(incomplete)?;
    }
    let value = match value.trim() {
        list if ["in", "ipmatch"].contains(&&*operator.to_ascii_lowercase()) => list
            .trim_start_matches('[')
            .trim_end_matches(']')
            .split(',')
            .map(unquoted)
            .collect(),
        "null" => Value::Null,
        value => json!(unquoted(value)),
    };
    rule.extend([json!(operator), value]);
    first_error(&json!({"delay": {"duration": 0, "vars": [[rule]]}}))
        .map_or(Ok(rule.into()), |cause| Err(advice(&cause)))
}
