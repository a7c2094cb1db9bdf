package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const (
	maxPageBytes = 32 << 20
	maxPages     = 100 // of 1,000 files each
)

var nextPage = regexp.MustCompile(`<([^>]+)>;\s*rel="next"`)

// Revision is a repository at one commit.
type Revision struct {
	Repo   string          `json:"repo"`
	Commit string          `json:"commit"`
	Files  map[string]File `json:"files"` // by path, with forward slashes

	// PartsDir is the folder of the repository's partial files and pins, or "". The caller of List sets it.
	PartsDir string `json:"-"`
	// IsNamed says that the revision was asked for by its commit, and so need not be on the main branch.
	IsNamed bool `json:"-"`
	// Pinned is zero if the revision comes from the hub.
	Pinned time.Time `json:"-"`
}

// File is one file of a revision.
type File struct {
	Bytes int64  `json:"bytes"`
	Hash  string `json:"hash"` // in hex: SHA-256 of a large file, Git's blob id of a small one
}

// List asks the hub for the files of the commit that starts with these digits. Without any, it asks for repo's main branch.
func (c *Client) List(ctx context.Context, repo, commit string) (*Revision, error) {
	name := strings.TrimSuffix(repo+"@"+commit, "@")
	if c.Offline {
		return nil, fmt.Errorf("%s must be fetched, but HF_HUB_OFFLINE is set; unset it, or name a local model", name)
	}
	api := c.Endpoint + "/api/models/" + repo
	var head struct{ SHA string }
	if _, err := c.getJSON(ctx, api+"/revision/"+cmp.Or(commit, "main"), &head); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if !sha1Pattern.MatchString(head.SHA) {
		return nil, fmt.Errorf("%s: the hub named no commit; check HF_ENDPOINT", repo)
	}
	if !strings.HasPrefix(head.SHA, commit) {
		return nil, fmt.Errorf("%s: the hub named another commit, %.12s; check HF_ENDPOINT", name, head.SHA)
	}
	files, err := c.listFiles(ctx, api+"/tree/"+head.SHA)
	if _, ok := errors.AsType[notFoundError](err); ok && commit == "" {
		// Some mirrors list only branches. Should main have moved meanwhile, the checksums tell.
		files, err = c.listFiles(ctx, api+"/tree/main")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &Revision{Repo: repo, Commit: head.SHA, Files: files, IsNamed: commit != ""}, nil
}

func (c *Client) listFiles(ctx context.Context, tree string) (map[string]File, error) {
	files, address := map[string]File{}, tree+"?recursive=true"
	for range maxPages {
		var entries []struct {
			Type, Path, OID string
			Size            int64
			LFS             *struct{ OID string }
		}
		next, err := c.getJSON(ctx, address, &entries)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.LFS != nil {
				entry.OID = entry.LFS.OID
			}
			if entry.Type == "file" && isFileName(entry.Path) {
				files[entry.Path] = File{Bytes: entry.Size, Hash: entry.OID}
			}
		}
		if next == "" {
			return files, nil
		}
		address = next
	}
	return nil, fmt.Errorf("the list of files is over the limit of %d pages", maxPages)
}

func isFileName(name string) bool { return fs.ValidPath(name) && filepath.IsLocal(name) }

// getJSON decodes the answer into value, and returns the address of the next page, if any.
func (c *Client) getJSON(ctx context.Context, address string, value any) (next string, err error) {
	err = c.retry(ctx, func() error {
		return c.get(ctx, address, "", func(response *http.Response) error {
			body, err := io.ReadAll(io.LimitReader(response.Body, maxPageBytes))
			if err != nil {
				return err
			}
			if err := json.Unmarshal(body, value); err != nil {
				return fmt.Errorf("the answer is not the hub's JSON (%w); check HF_ENDPOINT and any proxy", err)
			}
			if match := nextPage.FindStringSubmatch(response.Header.Get("Link")); match != nil {
				next = match[1]
			}
			return nil
		})
	})
	return next, err
}
