package wire

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits of what a user calls a job.
const (
	MaxJobIDBytes    = 256
	MaxBatchBytes    = 128
	MaxMetadataBytes = 16 << 10
)

// ValidJobID reports whether a user may call a job so.
func ValidJobID(id string) bool { return isOneLine(id, MaxJobIDBytes) }

// ValidBatch reports whether a user may call a batch so.
func ValidBatch(name string) bool { return isOneLine(name, MaxBatchBytes) }

func isOneLine(text string, maxBytes int) bool {
	return text != "" && len(text) <= maxBytes && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// JobID is an id that JSON may also give as a number.
type JobID string

func (id *JobID) UnmarshalJSON(data []byte) error {
	if c := data[0]; c == '-' || c >= '0' && c <= '9' {
		*id = JobID(data)
		if whole, fraction, _ := strings.Cut(string(data), "."); strings.Trim(fraction, "0") == "" {
			*id = JobID(whole)
		}
		return nil
	}
	if json.Unmarshal(data, (*string)(id)) != nil {
		return errors.New("id must be a string or a number")
	}
	return nil
}

// Key names a job in subjects and in storage: its id, after its batch and a dot if it has one. Both are escaped.
type Key string

// KeyOf takes an empty batch for none.
func KeyOf(batch, id string) Key {
	if batch == "" {
		return Key(Escape(id))
	}
	return Key(Escape(batch) + "." + Escape(id))
}

// Escape makes text one token of a subject. Each byte that is not in A-Za-z0-9_- becomes "=" and two hex digits.
func Escape(text string) string {
	if !strings.ContainsFunc(text, notInID) {
		return text
	}
	var token []byte
	for _, c := range []byte(text) {
		if notInID(rune(c)) {
			token = fmt.Appendf(token, "=%02X", c)
		} else {
			token = append(token, c)
		}
	}
	return string(token)
}

// Unescape undoes Escape. It returns "" for a token that Escape cannot have made.
func Unescape(token string) string {
	text, _ := url.PathUnescape(strings.ReplaceAll(token, "=", "%"))
	return text
}

// Batch returns the name of the job's batch, or "".
func (k Key) Batch() string {
	if token, _, found := strings.Cut(string(k), "."); found {
		return Unescape(token)
	}
	return ""
}

// ID returns the id that the user gave.
func (k Key) ID() string { return Unescape(string(k[strings.IndexByte(string(k), '.')+1:])) }

// IsValid reports whether KeyOf makes k of a valid id and batch.
func (k Key) IsValid() bool {
	batch, id := k.Batch(), k.ID()
	return ValidJobID(id) && (batch == "" || ValidBatch(batch)) && KeyOf(batch, id) == k
}

// RunID is the id under which workers, logs and statistics know the job. It passes ValidID, so no user's text reaches a
// stage's subjects or file names.
func (k Key) RunID() string {
	if ValidID(string(k)) {
		return string(k)
	}
	return HashBytes([]byte(k))
}

// No common kind of random id has this length, so a user's name is not private by chance.
const privatePrefix, privateLength = "batch_", 30

// NewPrivateBatch returns a name that nobody can guess. Such a batch's results are not announced, and only the pipeline's
// own NATS account sees it listed.
func NewPrivateBatch() string {
	return privatePrefix + strings.ToLower(rand.Text()[:15]+rand.Text()[:15])
}

// IsPrivateBatch reports whether a name has the form that NewPrivateBatch gives.
func IsPrivateBatch(name string) bool {
	return len(name) == len(privatePrefix)+privateLength && strings.HasPrefix(name, privatePrefix)
}
