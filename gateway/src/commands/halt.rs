use http::{Method, StatusCode};

use super::admin_client::{AdminClient, AdminFlags};
use super::{Outcome, print};
use crate::server::block_on;

pub fn halt(flags: &AdminFlags) -> Outcome {
    let scope = switch(flags, Method::POST, "halted")?;
    print(format!(
        "halted: every fault is off on {scope}, until `gateway resume`\n"
    ))
}

pub fn resume(flags: &AdminFlags) -> Outcome {
    switch(flags, Method::DELETE, "resumed")?;
    print("resumed: the faults of the configuration are on again\n")
}

/// Returns where the change holds.
fn switch(flags: &AdminFlags, method: Method, wanted: &str) -> anyhow::Result<&'static str> {
    let admin = AdminClient::new(flags)?;
    let answer = block_on(admin.call(method, "/api/halt", None))?;
    // An origin behind the traffic port may answer 200 to anything.
    if answer["status"] != wanted {
        return Err(admin.stranger(StatusCode::OK));
    }
    Ok(if answer["scope"] == "fleet" {
        "the whole fleet"
    } else {
        "this node"
    })
}
