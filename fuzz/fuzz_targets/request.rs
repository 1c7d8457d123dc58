//! What arrives over a FIFO is refused, or is a request that survives a round trip.

#![no_main]

use toolahead_model::{Request, wire};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // As it is, and behind a correct length, which the fuzzer would rarely find.
    let framed = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    for mut frame in [bytes, &framed] {
        if let Ok(request) = wire::receive::<Request>(&mut frame) {
            let again = wire::encode(&request).unwrap();
            assert_eq!(wire::receive::<Request>(&mut again.as_slice()).unwrap(), request);
        }
    }
});
