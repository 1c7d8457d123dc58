//! Hooks and the shim start this binary for every call of the agent. At a fixed address it starts
//! 1.5 ms sooner, since the loader has no 40,000 pointers to adjust. Libraries, heap and stack
//! are still placed at random.

fn main() {
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") == "linux"
        && target("ENV") == "gnu"
        && !target("FEATURE").contains("crt-static")
    {
        println!("cargo::rustc-link-arg-bin=toolahead=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
