//! Writes the test games' headers and some tokens into the working folder, and serves the zoo for a while.

#[path = "../../../tests/server/mod.rs"]
mod server;

use std::fs;
use std::net::Ipv4Addr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tickmesh_zoo as zoo;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    fs::write("market.h", tickmesh_c_abi::header::<tickmesh_market::Market>("market")?)?;
    fs::write("zoo.h", tickmesh_c_abi::header::<zoo::Zoo>("zoo")?)?;
    zoo::IS_SERVER.store(true, Ordering::Relaxed);
    let mut server = server::Server::<zoo::Zoo>::start(Ipv4Addr::LOCALHOST.into());
    for client in 0..10 {
        fs::write(format!("zoo-{client}.token"), server::token(client, &[server.address], 200).to_bytes())?;
    }
    for client in 10..12 {
        fs::write(format!("zoo-{client}.token"), server::token(client, &[server.address], 3).to_bytes())?;
    }
    eprintln!("serving the zoo on {}", server.address);
    for _ in 0..30_000 {
        server.poll();
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
