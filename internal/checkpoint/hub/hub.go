// Package hub downloads files from the Hugging Face Hub into the cache that Hugging Face's own
// tools use, so that neither fetches what the other already has.
package hub

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/text/charset"
)

// Client reaches one hub and one cache.
type Client struct {
	Endpoint string // without a final slash
	Token    string // sent to Endpoint's host alone
	CacheDir string
	Offline  bool
	Progress progress.Reporter
	Log      *slog.Logger

	RetryWait    time.Duration // before the first retry; it doubles with each
	StallTimeout time.Duration // without a byte, after which a request is given up and retried
	RangeBytes   int64         // the most that one request asks for; 0 is 4 GiB

	tokenErr error // the token's file is not text, which fails every request
}

// FromEnvironment returns a client that is set up by the variables that Hugging Face's tools read.
func FromEnvironment() *Client {
	userHome, _ := os.UserHomeDir()
	path := func(variable string) string {
		value := os.Getenv(variable)
		if rest, ok := strings.CutPrefix(value, "~/"); ok {
			return filepath.Join(userHome, rest)
		}
		return value
	}
	caches := cmp.Or(path("XDG_CACHE_HOME"), filepath.Join(userHome, ".cache"))
	home := cmp.Or(path("HF_HOME"), filepath.Join(caches, "huggingface"))
	tokenPath := cmp.Or(path("HF_TOKEN_PATH"), filepath.Join(home, "token")) // written by `hf auth login`
	saved, tokenErr := charset.ReadFile(tokenPath, nil, 64<<10)
	if os.Getenv("HF_TOKEN") != "" || errors.As(tokenErr, new(*fs.PathError)) {
		tokenErr = nil // the file is optional
	}
	stall, err := time.ParseDuration(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT") + "s")
	if err != nil || stall <= 0 {
		stall = 30 * time.Second
	}
	return &Client{
		Endpoint:     strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		Token:        strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(saved))),
		CacheDir:     cmp.Or(path("HF_HUB_CACHE"), filepath.Join(home, "hub")),
		Offline:      slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE"))),
		Log:          slog.New(slog.DiscardHandler),
		RetryWait:    500 * time.Millisecond,
		StallTimeout: stall,
		tokenErr:     tokenErr,
	}
}

var (
	repoPattern   = regexp.MustCompile(`^\w[\w.-]{0,95}/\w[\w.-]{0,95}$`)
	sha1Pattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// IsRepo reports whether name has the form org/repo.
func IsRepo(name string) bool {
	return repoPattern.MatchString(name) && !strings.Contains(name, "--") && !strings.Contains(name, "..")
}

func (c *Client) path(repo string, elements ...string) string {
	return filepath.Join(c.CacheDir, folderName(repo), filepath.Join(elements...))
}

func folderName(repo string) string { return "models--" + strings.ReplaceAll(repo, "/", "--") }
