package httpapi

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed page/index.html page/css page/js
var pageFiles embed.FS

// pagePolicy lets the page load only its own files and call only its own server, and forbids it to parse text as markup.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// pageFile serves the status page's files of one type. The route names the type, because Windows would take it from its registry.
func pageFile(contentType string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name := "page" + r.URL.Path
		if r.URL.Path == "/" {
			name += "index.html"
		}
		content, err := fs.ReadFile(pageFiles, name)
		if err != nil {
			writeError(w, r, http.StatusNotFound, "not_found", "the status page has no such file")
			return
		}
		w.Header().Set("Content-Type", contentType+"; charset=utf-8")
		w.Header().Set("Content-Security-Policy", pagePolicy)
		_, _ = w.Write(content) // fails only if the client has gone
	}
}
