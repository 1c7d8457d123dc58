"""Published projects, each with its checks and an edit that breaks them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from contenders import fixture
from suites import (
    CARGO,
    GO,
    NPM,
    PYTEST,
    fetch_crate,
    fetch_debian,
    fetch_from_pypi,
    fetch_with_tape,
)

DEBIAN_PACKAGES = [
    "default-jdk-headless",
    "junit4",
    "libmaven-compiler-plugin-java",
    "libmaven-resources-plugin-java",
    "libsurefire-java",
    "maven",
    "php-cli",
    "php-doctrine-deprecations",
    "phpunit",
    "ruby",
]


@dataclass(frozen=True)
class Project:
    name: str
    ecosystem: str
    folder: Callable[[], Path]
    checks: tuple[str, ...]
    """The agent joins them with `&&`."""
    source: str
    line: str
    """A whole line of the source, in which the edit puts `wrong` for `right`."""
    right: str
    wrong: str
    set_up: str = ""


def debian(package: str) -> Callable[[], Path]:
    return partial(fixture, package.partition("=")[0], partial(fetch_debian, package))


# Maven Central is not needed for Debian's own plugins, of which there is one version each.
OFFLINE_POM = """cp -rs /usr/share/maven-repo .m2; mkdir .mvn; echo -Dmaven.repo.local=.m2 > .mvn/maven.config
plugin() {
  version=$(ls .m2/org/apache/maven/plugins/maven-$1-plugin | head -n 1)
  echo "<plugin><artifactId>maven-$1-plugin</artifactId><version>$version</version></plugin>"
}
cat > pom.xml <<END
<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version>
<properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>
<project.build.sourceEncoding>UTF-8</project.build.sourceEncoding></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
<build><plugins>$(plugin resources)$(plugin compiler)$(plugin surefire)</plugins></build></project>
END
mvn -o -B test"""

# What Composer would write.
AUTOLOAD = r"""mkdir vendor; cat > vendor/autoload.php <<'END'
<?php require 'Doctrine/Deprecations/autoload.php';
spl_autoload_register(function ($class) {
    $folder = str_starts_with($class, 'Doctrine\\Tests') ? 'tests' : 'src';
    $file = __DIR__ . "/../$folder/" . substr(strrchr($class, '\\'), 1) . '.php';
    if (str_contains($class, 'Lexer') && is_file($file)) require $file;
});
END"""

PROJECTS = [
    Project(
        PYTEST.name,
        "Python",
        PYTEST.folder,
        ("python3 -m pytest -q",),
        "sqlparse/utils.py",
        "        val = val[1:-1]",
        "1:-1",
        "1:",
    ),
    Project(
        NPM.name,
        "JavaScript",
        NPM.folder,
        ("npm test",),
        "index.js",
        "\tif ((/^0x[0-9a-f]+$/i).test(x)) { return true; }",
        "true",
        "false",
        # npm looks for an update of itself once a week.
        "npm test",
    ),
    Project(
        CARGO.name,
        "Rust",
        CARGO.folder,
        ("cargo test",),
        "src/eval.rs",
        "        Op::Tilde => matches_tilde(cmp, ver),",
        "matches_tilde",
        "!matches_tilde",
        "cargo test",
    ),
    Project(
        GO.name,
        "Go",
        GO.folder,
        (GO.command,),
        "bool.go",
        "\t*b = boolValue(v)",
        "(v)",
        "(!v)",
        GO.command,
    ),
    Project(
        "cJSON 1.7.15",
        "C and C++",
        debian("cjson=1.7.15-1+deb12u4"),
        ("cmake --build build", "ctest --test-dir build --repeat until-fail:10"),
        "cJSON.c",
        "    return (item->type & 0xFF) == cJSON_NULL;",
        "== cJSON_NULL",
        "!= cJSON_NULL + 0",
        "cmake -B build -G Ninja && cmake --build build",
    ),
    Project(
        "TinyXML-2 9.0.0",
        "C and C++",
        debian("tinyxml2=9.0.0+dfsg-3.1"),
        ("make test",),
        "tinyxml2.cpp",
        'const char* XMLUtil::writeBoolTrue  = "true";',
        "true",
        "yes",
        "mkdir -p resources/out && make xmltest",
    ),
    Project(
        "Mustache 1.1.1",
        "Ruby",
        debian("ruby-mustache=1.1.1-2"),
        ("ruby -Ilib test/mustache_test.rb",),
        "lib/mustache.rb",
        "    self.escapeHTML(value.to_s)",
        "self.escapeHTML",
        "String",
        # Its coverage report needs a gem that Ruby does not come with.
        "sed -i '/^require .simplecov/,/^end/d' test/helper.rb",
    ),
    Project(
        "cachetools 5.5.0",
        "Python",
        partial(fixture, "cachetools", partial(fetch_from_pypi, "cachetools", "5.5.0")),
        ("mypy src", "python3 -m pytest -q -o pythonpath=src"),
        "src/cachetools/__init__.py",
        "        self.__currsize += diffsize",
        "+= diffsize",
        "+= diffsize + 1",
        "printf '[mypy]\\nignore_errors = True\\n' > mypy.ini; mypy src",
    ),
    Project(
        "shell-quote 1.8.1",
        "JavaScript",
        partial(fixture, "shell-quote", partial(fetch_with_tape, "shell-quote@1.8.1")),
        ("pnpm test",),
        "quote.js",
        "\t}).join(' ');",
        "' '",
        "', '",
    ),
    Project(
        "strsim 0.11.1",
        "Rust",
        partial(fixture, "strsim", partial(fetch_crate, "strsim", "0.11.1")),
        ("cargo build", "cargo test"),
        "src/lib.rs",
        "                    count += 1;",
        "1",
        "20",
        "cargo test",
    ),
    Project(
        "json-simple 2.3.0",
        "Java",
        debian("json-simple=2.3.0-1"),
        ("mvn -o -B test",),
        "src/main/java/org/json/simple/Jsoner.java",
        "\t\tfinal int characters = escapable.length();",
        "length()",
        "length() - 1",
        OFFLINE_POM,
    ),
    Project(
        "Doctrine Lexer 2.1.0",
        "PHP",
        debian("php-doctrine-lexer=2.1.0-2+deb12u1"),
        ("phpunit --repeat 500 tests/AbstractLexerTest.php",),
        "src/Token.php",
        "        return in_array($this->type, $types, true);",
        "in_array",
        "! in_array",
        AUTOLOAD,
    ),
]
