//! The RSS verification suite's known answers, which are kept outside the repository.

use std::net::IpAddr;

use serde_json::Value;
use tickmesh_rss::{DEFAULT_KEY, Toeplitz};

#[test]
#[ignore = "needs the folder that TICKMESH_VECTORS names"]
fn hashes_match_the_known_answers() {
    let path = std::env::var("TICKMESH_VECTORS").expect("TICKMESH_VECTORS") + "/toeplitz.json";
    let vectors: Value = serde_json::from_str(&std::fs::read_to_string(&path).expect(&path)).unwrap();
    assert_eq!(vectors["key"], DEFAULT_KEY.map(|byte| format!("{byte:02x}")).concat());

    let toeplitz = Toeplitz::default();
    let cases = vectors["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let ip = |field: &str| case[field].as_str().unwrap().parse::<IpAddr>().unwrap();
        let port = |field: &str| case[field].as_u64().unwrap() as u16;
        let addresses_only = toeplitz.hash_addresses(ip("source"), ip("destination"));
        let with_ports = toeplitz.hash_flow(
            (ip("source"), port("source_port")).into(),
            (ip("destination"), port("destination_port")).into(),
        );
        assert_eq!(case["addresses_only"], format!("{addresses_only:08x}"));
        assert_eq!(case["with_ports"], format!("{with_ports:08x}"));
    }
}
