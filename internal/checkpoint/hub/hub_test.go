package hub_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
)

const weights = "sub/model #1.safetensors"

func content() []byte { return bytes.Repeat([]byte("0123456789"), 1000) }

func start(t *testing.T, intercept hubtest.Intercept) (*hubtest.Server, *hub.Client) {
	server := hubtest.Start(t, fstest.MapFS{"hello.txt": {Data: []byte("hello\n")}, weights: {Data: content()}}, intercept)
	return server, server.Client(t)
}

// onDownload intercepts the requests for files, and numbers them from 1.
func onDownload(handle func(n int64, w http.ResponseWriter, r *http.Request) bool) hubtest.Intercept {
	var count atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) bool {
		return strings.Contains(r.URL.Path, "/resolve/") && handle(count.Add(1), w, r)
	}
}

func fetch(ctx context.Context, c *hub.Client, name string) ([]byte, error) {
	revision, err := c.List(ctx, hubtest.Repo, "")
	if err != nil {
		return nil, err
	}
	if err := c.DiscardDamaged(ctx, revision, name); err != nil {
		return nil, err
	}
	dir, err := c.Download(ctx, revision, name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, name))
}

func mustFetch(t *testing.T, c *hub.Client) {
	t.Helper()
	if got, err := fetch(t.Context(), c, weights); err != nil || !bytes.Equal(got, content()) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

// sendPart promises the rest of the file, and sends n bytes of it.
func sendPart(w http.ResponseWriter, r *http.Request, n int) {
	var from int
	_, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from)
	w.Header().Set("Content-Length", fmt.Sprint(len(content())-from))
	if err == nil {
		w.WriteHeader(http.StatusPartialContent)
	}
	_, _ = w.Write(content()[from:][:n])
	w.(http.Flusher).Flush()
}

func TestWhatIsPresentNeedsNoSpace(t *testing.T) {
	_, c := start(t, nil)
	revision, err := c.List(t.Context(), hubtest.Repo, "")
	if err != nil {
		t.Fatal(err)
	}
	begun := filepath.Join(c.CacheDir, "models--org--repo", "blobs", revision.Files[weights].Hash+".incomplete")
	absent := c.MissingBytes(revision, weights, "hello.txt")
	if err := errors.Join(os.MkdirAll(filepath.Dir(begun), 0o755), os.WriteFile(begun, content()[:4000], 0o644)); err != nil {
		t.Fatal(err)
	}
	resumed := c.MissingBytes(revision, weights, "hello.txt")
	mustFetch(t, c)
	if fetched := c.MissingBytes(revision, weights, "hello.txt"); absent != 10006 || resumed != 6006 || fetched != 6 {
		t.Errorf("got %d, %d and %d bytes", absent, resumed, fetched)
	}
}

func TestSharesTheCacheWithHuggingFaceTools(t *testing.T) {
	server, c := start(t, nil)
	// As `hf download` leaves it. The name is from `git hash-object`.
	repo := filepath.Join(c.CacheDir, "models--org--repo")
	blob := filepath.Join(repo, "blobs", "ce013625030ba8dba906f756967f9e9ca394464a")
	if err := errors.Join(os.MkdirAll(filepath.Dir(blob), 0o700), os.WriteFile(blob, []byte("hello\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if got, err := fetch(t.Context(), c, "hello.txt"); err != nil || string(got) != "hello\n" || server.Downloads() != 0 {
		t.Errorf("got %q, %v after %d downloads", got, err, server.Downloads())
	}
	mustFetch(t, c)
	ref, _ := os.ReadFile(filepath.Join(repo, "refs", "main"))
	if _, err := os.Stat(filepath.Join(repo, "snapshots", string(ref), weights)); err != nil || string(ref) != hubtest.Commit {
		t.Errorf("refs/main is %q: %v", ref, err)
	}
}

func TestManyAtOnceDownloadOnce(t *testing.T) {
	server, c := start(t, nil)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { mustFetch(t, c) })
	}
	group.Wait()
	if server.Downloads() != 1 {
		t.Errorf("%d downloads", server.Downloads())
	}
}

func TestSurvivesABadNetwork(t *testing.T) {
	for name, handle := range map[string]func(int64, http.ResponseWriter, *http.Request) bool{
		"every connection breaks": func(_ int64, w http.ResponseWriter, r *http.Request) bool {
			sendPart(w, r, 1000) // ten tries, more than may fail in a row
			return true
		},
		"server errors": func(n int64, w http.ResponseWriter, _ *http.Request) bool {
			if n < 3 {
				w.WriteHeader([]int{http.StatusBadGateway, http.StatusTooManyRequests}[n-1])
			}
			return n < 3
		},
		"ranges are ignored": func(n int64, w http.ResponseWriter, r *http.Request) bool {
			r.Header.Del("Range")
			if n == 1 {
				sendPart(w, r, 1000)
			}
			return n == 1
		},
		"wrong bytes once": func(n int64, w http.ResponseWriter, _ *http.Request) bool {
			if n == 1 {
				_, _ = w.Write(make([]byte, len(content())))
			}
			return n == 1
		},
		"a stall": func(n int64, w http.ResponseWriter, r *http.Request) bool {
			if n == 1 {
				sendPart(w, r, 1000)
				<-r.Context().Done()
			}
			return n == 1
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, c := start(t, onDownload(handle))
			c.StallTimeout = time.Second
			mustFetch(t, c)
		})
	}
}

func TestAMirrorThatListsOnlyBranches(t *testing.T) {
	for status, works := range map[int]bool{http.StatusNotFound: true, http.StatusForbidden: false} {
		_, c := start(t, func(w http.ResponseWriter, r *http.Request) bool {
			if strings.HasSuffix(r.URL.Path, "/tree/"+hubtest.Commit) && r.FormValue("cursor") == "" {
				w.WriteHeader(status)
				return true
			}
			r.URL.Path = strings.Replace(r.URL.Path, "/tree/main", "/tree/"+hubtest.Commit, 1)
			return false
		})
		if got, err := fetch(t.Context(), c, weights); bytes.Equal(got, content()) != works {
			t.Errorf("after HTTP %d: got %d bytes, %v", status, len(got), err)
		}
	}
}

func TestALaterRunResumes(t *testing.T) {
	var resumedAt atomic.Value
	_, c := start(t, onDownload(func(n int64, w http.ResponseWriter, r *http.Request) bool {
		switch n {
		case 1:
			sendPart(w, r, 4000)
		case 2:
			w.WriteHeader(http.StatusTeapot)
		default:
			resumedAt.Store(r.Header.Get("Range"))
		}
		return n < 3
	}))
	if _, err := fetch(t.Context(), c, weights); err == nil {
		t.Fatal("the first run succeeded")
	}
	mustFetch(t, c)
	if resumedAt.Load() != "bytes=4000-9999" {
		t.Errorf("resumed with %q", resumedAt.Load())
	}
}

func TestFailuresSayWhatToDo(t *testing.T) {
	answer := func(status int, code, body string) hubtest.Intercept {
		return func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("X-Error-Code", code)
			http.Error(w, body, status)
			return true
		}
	}
	for want, intercept := range map[string]hubtest.Intercept{
		"accept its terms":   answer(http.StatusUnauthorized, "GatedRepo", ""),
		"no such repository": answer(http.StatusNotFound, "RepoNotFound", ""),
		"tried 5 times":      answer(http.StatusServiceUnavailable, "", ""),
		"any proxy":          answer(http.StatusOK, "", "<html>"),
		"named no commit":    answer(http.StatusOK, "", `{"sha": "../elsewhere"}`),
		"checksum was wrong": onDownload(func(_ int64, w http.ResponseWriter, _ *http.Request) bool {
			_, _ = w.Write(make([]byte, len(content())))
			return true
		}),
	} {
		_, c := start(t, intercept)
		if _, err := fetch(t.Context(), c, weights); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		if _, err := os.Stat(filepath.Join(c.CacheDir, "models--org--repo", "snapshots")); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: a snapshot was left", want)
		}
	}
}

func TestTheTokenStaysWithTheHub(t *testing.T) {
	seen := make(chan string, 2)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header.Get("Authorization")
		_, _ = w.Write(content())
	}))
	defer storage.Close()
	_, c := start(t, onDownload(func(_ int64, w http.ResponseWriter, r *http.Request) bool {
		seen <- r.Header.Get("Authorization")
		http.Redirect(w, r, storage.URL, http.StatusFound)
		return true
	}))
	c.Token = "secret"
	mustFetch(t, c)
	if got := []string{<-seen, <-seen}; !slices.Equal(got, []string{"Bearer secret", ""}) {
		t.Errorf("the hub and the storage saw %q", got)
	}
}

func TestEnvironment(t *testing.T) {
	home := t.TempDir()
	if err := os.WriteFile(filepath.Join(home, "token"), []byte("saved\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	server, _ := start(t, nil)
	for name, value := range map[string]string{
		"HF_HOME": home, "HF_HUB_CACHE": "", "HF_TOKEN": "", "HF_TOKEN_PATH": "",
		"HF_ENDPOINT": server.URL + "/", "HF_HUB_OFFLINE": "TRUE",
	} {
		t.Setenv(name, value)
	}
	c := hub.FromEnvironment()
	if c.CacheDir != filepath.Join(home, "hub") || c.Token != "saved" || c.Endpoint != server.URL {
		t.Errorf("got %+v", c)
	}
	if _, err := c.List(t.Context(), hubtest.Repo, ""); err == nil || !strings.Contains(err.Error(), "HF_HUB_OFFLINE") {
		t.Errorf("offline: %v", err)
	}
	t.Setenv("HF_TOKEN", "given")
	if token := hub.FromEnvironment().Token; token != "given" {
		t.Errorf("the token is %q", token)
	}
}

func TestATokenFileThatIsNotTextIsNamed(t *testing.T) {
	home := t.TempDir()
	for _, name := range []string{"HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "HF_HUB_CACHE"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", "unused")
	if err := os.WriteFile(filepath.Join(home, "token"), []byte("h\x00f\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := hub.FromEnvironment().List(t.Context(), hubtest.Repo, ""); err == nil ||
		!strings.Contains(err.Error(), "token: line 1") {
		t.Errorf("got %v", err)
	}
}
