use super::depth::MAX_DEPTH;
use super::{from_json, to_json};

#[test]
fn every_kind_of_value_round_trips() {
    let values = r#"null true "é" 18446744073709551615 -9223372036854775808 1.0 -0.0 1e+300
            {"z":[],"$b":{},"a":1,"a":2} {"$integer":"-18446744073709551616"}
            {"$integer":"-18446744073709551617"} {"$bigint":"5"} {"$bigint":"0"} {"$bigint":"-1"}
            {"$tag":[2,{"$bytes":"0005"}]} {"$undefined":null} {"$float":"NaN"} {"$float":"-inf"}
            {"$bytes":"00ff"} {"$tag":[1,5]} {"$map":[[1,2]]} {"$map":[["$bytes","x"]]}
            {"$cbor":"ff"} {"$cbor":"0102"} {"$cbor":"9bffffffffffffffff"}"#;
    for json in values.split_whitespace() {
        assert_eq!(to_json(&from_json(json).unwrap()).get(), json);
    }
    assert!(from_json(r#"{"$other": 1}"#).is_err());
}

#[test]
fn an_integer_that_is_too_large_for_a_double_stays_exact() {
    let stored = from_json("18446744073709551617").unwrap();
    assert_eq!(
        to_json(&stored).get(),
        r#"{"$integer":"18446744073709551617"}"#
    );
    assert!(from_json(&"9".repeat(50)).is_err());
}

#[test]
fn a_value_at_the_depth_limit_is_decoded_and_a_deeper_one_round_trips() {
    let create_nested_array = |depth| [vec![0x81; depth as usize], vec![0]].concat();
    assert!(
        to_json(&create_nested_array(MAX_DEPTH))
            .get()
            .starts_with("[[")
    );
    for stored in [
        create_nested_array(MAX_DEPTH),
        create_nested_array(MAX_DEPTH + 1),
    ] {
        assert_eq!(from_json(to_json(&stored).get()).unwrap(), stored);
    }
}
