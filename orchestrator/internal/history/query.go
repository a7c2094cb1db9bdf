package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// Query is what is asked on the history's subject.
type Query struct {
	metrics.HistoryQuery
	// ID, if set, selects the jobs that go by it. Batch is then that in which the user gave it.
	ID wire.JobID `json:"id,omitempty"`
}

// ParseQuery reads a query as a user writes it in JSON, with times that may count back from now.
func ParseQuery(body []byte, now time.Time) (Query, error) {
	var given struct {
		Query
		Since string `json:"since"`
		Until string `json:"until"`
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&given); err != nil {
		return Query{}, err
	}
	for text, target := range map[*string]*time.Time{&given.Since: &given.Query.Since, &given.Until: &given.Query.Until} {
		var err error
		if *target, err = wire.ParseTime(*text, now); err != nil && *text != "" {
			return Query{}, fmt.Errorf("since and until must be %s (found %.40q)", wire.TimeForms, *text)
		}
	}
	return given.Query, nil
}

// Names are all that a job goes by.
type Names struct{ RunID, RequestID, TraceID string }

// answerID matches the ids that the HTTP APIs give. Only those have choices, named ID-1, ID-2 and so on. A user's "row-1" is no
// choice of "row".
var answerID = regexp.MustCompile(`^[a-z]+[-_][a-z2-7]{16}$`)

// Matcher returns a test of whether a job goes by the query's id.
func (q Query) Matcher() func(Names) bool {
	id, runID := string(q.ID), q.runID()
	hasChoices, choicePrefix := answerID.MatchString(id), id+"-"
	return func(job Names) bool {
		if job.RunID == runID || q.Batch != "" {
			return job.RunID == runID
		}
		choice, isChoice := strings.CutPrefix(job.RunID, choicePrefix)
		return job.RequestID == id || job.TraceID == id || hasChoices && isChoice && strings.Trim(choice, "0123456789") == ""
	}
}

func (q Query) runID() string { return wire.KeyOf(q.Batch, string(q.ID)).RunID() }

// selection gathers the best entries for a query.
type selection struct {
	Query
	words     []string // of the search, in lower case
	goesByID  func(Names) bool
	batchHash string
	order     func(a, b *entry) int
	entries   []*entry // in order, at most Limit
}

func newSelection(q Query) *selection {
	q.Limit = cmp.Or(q.Limit, metrics.DefaultHistoryRows)
	s := &selection{Query: q, goesByID: q.Matcher(), batchHash: wire.HashBytes([]byte(q.Batch)), order: newestFirst}
	for word := range strings.FieldsSeq(strings.ToLower(q.Search)) {
		s.words = append(s.words, strings.TrimSuffix(word, ":")) // as in an error that is pasted with its code
	}
	if q.Order == metrics.OrderSlowest {
		s.order = slowestFirst
	}
	return s
}

// offer takes the entries of a page that are among the best so far. A job may be on several pages.
func (s *selection) offer(data []byte) error {
	entries, err := readPage(data, s.mayMatch)
	for _, e := range entries {
		if at, isKnown := slices.BinarySearchFunc(s.entries, e, s.order); !isKnown && at < s.Limit && s.matches(e) {
			s.entries = slices.Insert(s.entries[:min(len(s.entries), s.Limit-1)], at, e)
		}
	}
	return err
}

func (s *selection) matches(e *entry) bool {
	fields := []string{
		e.ID, e.GivenID, e.Batch, e.Source.RequestID, e.TraceID, e.Model, e.Source.Route, e.ErrorCode, e.ErrorMessage, e.Stats.Bottleneck,
	}
	if e.ErrorCode == client.ErrContextExceeded.Code {
		fields = append(fields, dialect.CodeContextExceeded) // which is what HTTP clients see
	}
	lacks := func(word string) bool {
		return !slices.ContainsFunc(fields, func(field string) bool { return strings.Contains(strings.ToLower(field), word) })
	}
	return (!s.Failed || e.ErrorCode != "") && s.overlaps(e.Arrived(), e.Ended) && !slices.ContainsFunc(s.words, lacks) && s.names(e)
}

// names reports whether an entry has the query's id or batch, if that has one.
func (s *selection) names(e *entry) bool {
	if s.ID != "" {
		return s.goesByID(Names{e.ID, e.Source.RequestID, e.TraceID})
	}
	return s.Batch == "" || e.Batch == s.Batch || e.BatchHash == s.batchHash
}

func (s *selection) overlaps(from, to time.Time) bool {
	return !to.Before(s.Since) && (s.Until.IsZero() || !from.After(s.Until))
}

// mayMatch spares a search the decoding of most pages.
func (s *selection) mayMatch(text []byte) bool {
	mayHave := func(text []byte, part string) bool {
		mayBeEscaped := func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) }
		return strings.ContainsFunc(part, mayBeEscaped) || bytes.Contains(text, []byte(part))
	}
	if s.ID != "" && !mayHave(text, string(s.ID)) && !mayHave(text, s.runID()) {
		return false
	}
	if s.ID == "" && s.Batch != "" && !mayHave(text, s.Batch) && !mayHave(text, s.batchHash) {
		return false
	}
	if len(s.words) == 0 {
		return true
	}
	text = bytes.ToLower(text)
	if bytes.Contains(text, []byte(client.ErrContextExceeded.Code)) {
		text = append(text, dialect.CodeContextExceeded...)
	}
	return !slices.ContainsFunc(s.words, func(word string) bool { return !mayHave(text, word) })
}

// best returns an entry that no entry of a page comes before.
func best(h head) *entry {
	e := &entry{Ended: h.Last}
	e.Stats.E2E.TotalMS = h.SlowestMS
	return e
}

// worthReading lists the pages that the query covers, the most promising first.
func (s *selection) worthReading(pages []*page) []*page {
	pages = slices.DeleteFunc(pages, func(p *page) bool { return s.Failed && p.Failed == 0 || !s.overlaps(p.First, p.Last) })
	slices.SortFunc(pages, func(a, b *page) int {
		if s.Order == metrics.OrderSlowest && a.SlowestMS != b.SlowestMS {
			return cmp.Compare(b.SlowestMS, a.SlowestMS)
		}
		return b.Last.Compare(a.Last)
	})
	return pages
}

// isBeyond reports whether the selection is full of entries that come before all of a page's.
func (s *selection) isBeyond(p *page) bool {
	return len(s.entries) == s.Limit && s.order(s.entries[s.Limit-1], best(p.head)) < 0
}
