use super::*;

#[test]
fn pages_have_routes() {
    for (file, expected) in [
        ("app/page.tsx", "/"),
        ("src/app/(shop)/cart/page.jsx", "/cart"),
        ("app/docs/index/page.mdx", "/docs/index"),
        ("app/inbox/@side/page.tsx", "/inbox"),
        ("app/pages/page.tsx", "/pages"),
        ("pages/index.js", "/"),
        ("src/pages/blog/index.tsx", "/blog"),
        ("pages/blog/v1.2.vue", "/blog/v1.2"),
        ("app/pages/about.vue", "/about"),
        ("pages/100%?.js", "/100%25%3F"),
        ("pages/über.js", "/%C3%BCber"),
        ("src/routes/+page.svelte", "/"),
        ("src/routes/(app)/todo/+page@(app).svelte", "/todo"),
        ("src/routes/todo/+page.server.ts", "/todo"),
    ] {
        assert_eq!(route(Path::new(file)).as_deref(), Some(expected), "{file}");
    }
}

#[test]
fn other_files_have_none() {
    for file in [
        "app/layout.tsx",
        "app/blog/[slug]/page.tsx",
        "app/_private/page.tsx",
        "app/feed/(..)photo/page.tsx",
        "app/api/reset/page.ts",
        "pages/api/reset.ts",
        "pages/api.ts",
        "pages/_app.tsx",
        "pages/[id].vue",
        "pages/style.css",
        "pages/../secret.js",
        "src/routes/+layout.svelte",
        "src/routes/x/+server.ts",
        "lib/pages/a.js",
        "README.md",
    ] {
        assert_eq!(route(Path::new(file)), None, "{file}");
    }
}
