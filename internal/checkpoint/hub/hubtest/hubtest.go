// Package hubtest serves one repository as the Hugging Face Hub does.
package hubtest

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/hub"
)

// The repository's name, and the commit of its main branch.
const (
	Repo   = "org/repo"
	Commit = "0123456789abcdef0123456789abcdef01234567"
)

// Intercept sees each request first, and reports whether it has answered it.
type Intercept func(http.ResponseWriter, *http.Request) bool

// ForbidWeights fails the test when a whole file of weights is asked for. Ranges pass.
func ForbidWeights(t testing.TB) Intercept {
	return func(_ http.ResponseWriter, r *http.Request) bool {
		if isWeights(r.URL.Path) && r.Method == http.MethodGet && r.Header.Get("Range") == "" {
			t.Errorf("%s was downloaded", r.URL.Path)
		}
		return false
	}
}

func isWeights(name string) bool {
	return path.Ext(name) == ".safetensors" || path.Ext(name) == ".gguf"
}

// Server is a hub on a loopback port.
type Server struct {
	*httptest.Server
	downloads, weightBytes atomic.Int64
}

// Start serves files until the test ends. intercept may be nil.
func Start(t testing.TB, files fs.FS, intercept Intercept) *Server {
	return StartAt(t, Commit, files, intercept)
}

// StartAt is Start for a main branch that has moved to another commit.
func StartAt(t testing.TB, commit string, files fs.FS, intercept Intercept) *Server {
	entries, err := list(files)
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{}
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/"+Repo+"/revision/{name}", func(w http.ResponseWriter, r *http.Request) {
		if name := r.PathValue("name"); name != "main" && !strings.HasPrefix(commit, name) {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintf(w, `{"sha": %q}`, commit)
	})
	mux.HandleFunc("/api/models/"+Repo+"/tree/"+commit, func(w http.ResponseWriter, r *http.Request) {
		page, _ := strconv.Atoi(r.FormValue("cursor")) // one file to a page
		if page+1 < len(entries) {
			w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?cursor=%d>; rel="next"`, r.Host, r.URL.Path, page+1))
		}
		_ = json.NewEncoder(w).Encode(entries[page : page+1])
	})
	mux.HandleFunc("/"+Repo+"/resolve/"+commit+"/{name...}", func(w http.ResponseWriter, r *http.Request) {
		s.downloads.Add(1)
		if isWeights(r.URL.Path) {
			w = countingWriter{w, &s.weightBytes}
		}
		http.ServeFileFS(w, r, files, r.PathValue("name"))
	})
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept == nil || !intercept(w, r) {
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func list(files fs.FS) (entries []map[string]any, err error) {
	err = fs.WalkDir(files, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, name)
		blobID := sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data))
		entry := map[string]any{"type": "file", "path": name, "size": len(data), "oid": fmt.Sprintf("%x", blobID)}
		if isWeights(name) {
			entry["lfs"] = map[string]any{"oid": fmt.Sprintf("%x", sha256.Sum256(data))}
		}
		entries = append(entries, entry)
		return err
	})
	return entries, err
}

// Downloads counts the requests for files that were not intercepted.
func (s *Server) Downloads() int64 { return s.downloads.Load() }

// WeightBytes counts the bytes of weights that those requests were sent.
func (s *Server) WeightBytes() int64 { return s.weightBytes.Load() }

type countingWriter struct {
	http.ResponseWriter
	bytes *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.bytes.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

// Client returns a client of this server with an empty cache.
func (s *Server) Client(t testing.TB) *hub.Client {
	return &hub.Client{
		Endpoint: s.URL, CacheDir: t.TempDir(), Log: slog.New(slog.DiscardHandler),
		RetryWait: time.Millisecond, StallTimeout: time.Minute,
	}
}
