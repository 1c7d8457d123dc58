//! A small project for each row of the table of toolchains.

/// Its scripts are shell text.
pub struct Project {
    /// The first cell of its row.
    pub row: &'static str,
    pub variables: &'static [(&'static str, &'static str)],
    pub set_up: &'static str,
    /// Puts `$N` into a source, so that the call prints it.
    pub edit: &'static str,
    pub call: &'static str,
    /// Ends what the set-up and the real calls left running.
    pub stop: &'static str,
    /// What `why` must say of each miss.
    pub remedy: &'static str,
    /// Whether the machine has only loopback.
    pub is_offline: bool,
}

const PLAIN: Project = Project {
    row: "",
    variables: &[],
    set_up: "",
    edit: "",
    call: "",
    stop: "",
    remedy: "tainted",
    is_offline: false,
};

pub const PYTEST: Project = Project {
    row: "pytest",
    edit: r#"echo "def test_it(tmp_path): print($N)" > test_it.py"#,
    call: "pytest -qs",
    ..PLAIN
};

pub const CARGO: Project = Project {
    row: "`cargo test`",
    set_up: "cargo init -q --lib --name sample",
    edit: r##"echo "#[test] fn it() { println!(\"$N\") }" > src/lib.rs"##,
    call: "cargo test -q -- --nocapture",
    ..PLAIN
};

pub const GO: Project = Project {
    row: "`go test`",
    variables: &[("GOFLAGS", "-trimpath")],
    set_up: r"printf 'module sample\ngo 1.19\n' > go.mod",
    edit: r#"echo "package sample; import \"testing\"; func TestIt(t *testing.T) { t.Log($N) }" > a_test.go"#,
    call: "go test -v",
    ..PLAIN
};

pub const VITEST: Project = Project {
    row: "vitest",
    set_up: "mkdir node_modules; ln -s $TOOLS/node/node_modules/vitest node_modules
echo 'export default { test: { globals: true, slowTestThreshold: 1e9 } }' > vitest.config.mjs",
    edit: r#"echo "test('it', () => console.log('$N'))" > a.test.mjs"#,
    call: "vitest run",
    ..PLAIN
};

pub const JEST: Project = Project {
    row: "jest, with watchman",
    // Its own reporter tells of an estimate only if the run took less.
    set_up: "git init -q; echo {} > package.json; echo 'module.exports = class {}' > silent.js",
    edit: r#"echo "test('it', () => { process.stdout.write('$N') })" > a.test.js"#,
    call: "jest --reporters ./silent.js",
    stop: "watchman --no-spawn shutdown-server",
    ..PLAIN
};

pub const NX: Project = Project {
    row: "nx, with its daemon",
    variables: &[("NX_DAEMON", "true"), ("NX_NO_CLOUD", "true")],
    set_up: r#"git init -q; ln -s $TOOLS/heavy/node/node_modules .; printf 'node_modules\n.nx\n' > .gitignore
echo '{"name": "all", "workspaces": ["a"]}' > package.json
echo '{"analytics": false, "targetDefaults": {"test": {"cache": true}}}' > nx.json
mkdir a; echo '{"name": "a", "scripts": {"test": "node a.js"}}' > a/package.json"#,
    edit: r#"echo "console.log('$N')" > a/a.js"#,
    call: "nx run a:test",
    stop: "nx daemon --stop",
    remedy: "useDaemonProcess",
    is_offline: false,
};

pub const NX_ALONE: Project = Project {
    row: "nx, with `NX_DAEMON=false`",
    variables: &[("NX_DAEMON", "false"), ("NX_NO_CLOUD", "true")],
    remedy: PLAIN.remedy,
    ..NX
};

pub const PLAYWRIGHT: Project = Project {
    row: "Playwright with Chromium, offline",
    set_up: r#"ln -s $TOOLS/heavy/node/node_modules .; cat > page.js <<'END'
(async () => {
  const browser = await require("playwright-core").chromium.launch({ executablePath: "/usr/bin/chromium" });
  const page = await browser.newPage();
  await page.setContent(require("fs").readFileSync("page.html", "utf8"), { timeout: 0 });
  console.log(await page.title());
  await browser.close();
})();
END"#,
    edit: r#"echo "<title>$N</title>" > page.html"#,
    call: "node page.js",
    is_offline: true,
    ..PLAIN
};

pub const CCACHE: Project = Project {
    row: "make, with ccache",
    variables: &[("CC", "ccache cc")],
    set_up: r"printf 'test: a.o\n\tcc a.o && ./a.out\n' > Makefile",
    edit: r#"echo "int puts(const char *); int main(void) { puts(\"$N\"); }" > a.c"#,
    call: "make test",
    ..PLAIN
};

pub const SCCACHE: Project = Project {
    row: "make, with sccache",
    variables: &[("CC", "sccache cc")],
    stop: "sccache --stop-server",
    remedy: "SCCACHE_SERVER_UDS",
    ..CCACHE
};

pub const SCCACHE_AT_A_PATH: Project = Project {
    row: "The same, with `SCCACHE_SERVER_UDS`",
    variables: &[("CC", "sccache cc"), ("SCCACHE_SERVER_UDS", "/tmp/sccache")],
    ..SCCACHE
};

pub const JAVAC: Project = Project {
    row: "javac and java, beside another JVM",
    set_up: r"printf 'test:\n\tjavac A.java && java A\n' > Makefile
echo 'class B { public static void main(String[] a) throws Exception { Thread.sleep(900000); } }' > B.java
java B.java > /dev/null 2>&1 & echo $! > ../outside/pid",
    edit: r#"echo "class A { public static void main(String[] a) { System.out.println(${N}L); } }" > A.java"#,
    call: "make test",
    stop: "kill $(cat ../outside/pid)",
    ..PLAIN
};

/// It takes its plugins from Debian, which calls each version `debian` or by its own number.
pub const MAVEN: Project = Project {
    row: "`mvn test`",
    variables: &[("MAVEN_OPTS", "-Dmaven.repo.local=/tmp/repository")],
    set_up: r#"cp -rs /usr/share/maven-repo /tmp/repository; mkdir -p src/test/java
plugin() {
  version=$(ls /tmp/repository/org/apache/maven/plugins/maven-$1-plugin | head -n 1)
  echo "<plugin><artifactId>maven-$1-plugin</artifactId><version>$version</version></plugin>"
}
cat > pom.xml <<END
<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version>
<properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
<build><plugins>$(plugin resources)$(plugin compiler)$(plugin surefire)</plugins></build></project>
END"#,
    edit: r#"echo "public class ATest { @org.junit.Test public void it() { System.out.println(${N}L); } }" > src/test/java/ATest.java"#,
    call: "mvn --offline --batch-mode test",
    ..PLAIN
};

pub const GRADLE: Project = Project {
    row: "gradle, with its daemon",
    set_up: r#"mkdir -p src/main/java; echo 'rootProject.name = "a"' > settings.gradle
echo 'plugins { id "application" }; application { mainClass = "A" }' > build.gradle"#,
    edit: r#"echo "class A { public static void main(String[] a) { System.out.println(${N}L); } }" > src/main/java/A.java"#,
    call: "gradle --offline run",
    stop: "gradle --stop",
    ..PLAIN
};

pub const GRADLE_QUIETLY: Project =
    Project { row: "`gradle --quiet`", call: "gradle --offline --quiet run", ..GRADLE };

pub const GRADLE_ALONE: Project =
    Project { row: "`gradle --no-daemon`", call: "gradle --offline --no-daemon run", ..GRADLE };

/// Two projects, so that MSBuild starts a worker node.
pub const DOTNET: Project = Project {
    row: "`dotnet build`, with its build servers",
    variables: &[
        ("DOTNET_CLI_TELEMETRY_OPTOUT", "1"),
        ("DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE", "1"),
        ("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
    ],
    set_up: r#"echo '<configuration><packageSources><clear/></packageSources></configuration>' > nuget.config
echo '<Solution><Project Path="a/a.csproj"/><Project Path="b/b.csproj"/></Solution>' > all.slnx
for name in a b; do
  mkdir $name
  echo '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><TargetFramework>net10.0</TargetFramework></PropertyGroup></Project>' > $name/$name.csproj
done"#,
    edit: r##"echo "#warning $N" > a/A.cs"##,
    call: "dotnet build",
    stop: "dotnet build-server shutdown",
    remedy: "--disable-build-servers",
    ..PLAIN
};
