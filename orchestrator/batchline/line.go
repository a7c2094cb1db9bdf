// Package batchline reads requests that were written for the HTTP API and stand in a file: OpenAI's batch lines, and plain
// chat bodies. The API's own dialects translate them, so a request means the same in a file as over HTTP.
package batchline

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/openai"
	"github.com/sluice/sluice/orchestrator/internal/responses"
)

// maxCustomIDBytes is of a custom_id as JSON spells it.
const maxCustomIDBytes = 4096

// Line is one of OpenAI's batch lines: {"custom_id", "method", "url", "body"}. The zero value stands for one that could not be read.
type Line struct {
	// CustomID is the text of a string or a number.
	CustomID string
	// URL is the route, as Route spells it.
	URL string
	// Jobs has one job for each choice of each prompt, and the same line always gives the same. The first has CustomID as
	// its ID, and the others CustomID#2, CustomID#3 and so on. The choices of a prompt share its memory.
	Jobs []client.Job

	writtenID dialect.Encoded
	exchange  dialect.Exchange
}

// Route returns a route that a line may name, with the /v1 that Azure's files leave out. An error names field as the source.
func Route(field, url string) (string, error) {
	route := "/v1/" + strings.TrimPrefix(strings.Trim(url, "/"), "v1/")
	if dialects()[route] == nil {
		return "", client.ErrInvalidJob.Withf(
			"%s must be /v1/chat/completions, /v1/completions, /v1/responses, /v1/embeddings or /v1/rerank (found %.80q)", field, url)
	}
	return route, nil
}

func dialects() map[string]func() dialect.Dialect {
	return map[string]func() dialect.Dialect{
		"/v1/chat/completions": openai.Chat, "/v1/completions": openai.Completions, "/v1/responses": responses.Create,
		"/v1/embeddings": openai.Embeddings, "/v1/rerank": openai.Rerank,
	}
}

// Parse reads a batch line, and may respell a number in text. With an error, the Line has no jobs, but as much as
// could be read for [Line.WriteError].
func Parse(text []byte) (*Line, error) {
	var fields struct {
		CustomID dialect.Span `json:"custom_id"`
		Method   string       `json:"method"`
		URL      string       `json:"url"`
		Body     dialect.Span `json:"body"`
	}
	line, envelope := &Line{}, dialect.Exchange{Request: &dialect.Request{}}
	err := envelope.Decode(text, dialect.Others{}, &fields)
	if err != nil {
		return Identify(text), err
	}
	if err := line.readID(fields.CustomID); err != nil {
		return line, err
	}
	if fields.Method != "" && !strings.EqualFold(fields.Method, "POST") {
		return line, client.ErrInvalidJob.Withf("method must be POST (found %.20q)", fields.Method)
	}
	if line.URL, err = Route("url", fields.URL); err != nil {
		return line, err
	}
	if line.exchange, err = dialects()[line.URL]().Read(fields.Body); err != nil {
		return line, err
	}
	for _, warning := range envelope.Warnings(nil) {
		line.exchange.Warn("outside body, %s", warning)
	}
	line.Jobs, err = jobsOf(line.exchange)
	for i := range line.Jobs {
		line.Jobs[i].ID = line.CustomID
		if i > 0 {
			line.Jobs[i].ID += "#" + strconv.Itoa(i+1)
		}
	}
	return line, err
}

// Identify returns a Line that has only the custom_id, if one stands in text before any fault. So text may be cut off.
func Identify(text []byte) *Line {
	line := &Line{}
	for name, value := range parse.Members(text) {
		if name == "custom_id" {
			_ = line.readID(value) // it then has none
			break
		}
	}
	return line
}

// KeptBytes is the memory that the line holds for its output, beside Jobs.
func (l *Line) KeptBytes() int64 {
	if l.exchange.Request == nil {
		return 0
	}
	return l.exchange.KeptBytes
}

func (l *Line) readID(written dialect.Span) error {
	if len(written) > maxCustomIDBytes {
		return client.ErrInvalidJob.Withf("custom_id must have at most %d bytes", maxCustomIDBytes)
	}
	var id wire.JobID
	if charset.IsText(written) && json.Unmarshal(written, &id) == nil {
		l.CustomID = string(id)
	}
	if l.CustomID == "" {
		return client.ErrInvalidJob.Withf("custom_id must be a number, or a string that is not empty")
	}
	l.writtenID = append(l.writtenID, written...)
	return nil
}

// Warnings name what the jobs lack of the line, such as an unknown field. Write adds them itself.
func (l *Line) Warnings() []string { return l.exchange.Warnings(nil) }

// ParseChat reads a body of /v1/chat/completions as one job, and may respell a number in body. The warnings name what the
// job lacks, such as an unknown field. The fields id, batch and metadata are left to the caller.
func ParseChat(body []byte) (job client.Job, warnings []string, err error) {
	x, err := openai.ChatInFile().Read(body)
	if err != nil {
		return job, nil, err
	}
	if x.Choices > 1 {
		return job, nil, client.ErrInvalidJob.Withf("n must be 1 in a plain request: for more choices, make it the body of a batch line")
	}
	jobs, err := jobsOf(x)
	if err != nil {
		return job, nil, err
	}
	return jobs[0], x.Warnings(nil), nil
}

// jobsOf gives each choice its own job, with the seed that the orchestrator gives it over HTTP.
func jobsOf(x dialect.Exchange) (jobs []client.Job, err error) {
	for _, job := range x.Prompts {
		job.Stream = false
		if err := job.Validate(); err != nil {
			return nil, err
		}
		first := job.Seed
		for choice := range int64(x.Choices) {
			if first != nil {
				job.Seed = new((*first + choice) & wire.MaxSeed)
			}
			jobs = append(jobs, job)
		}
	}
	x.Prompts = nil
	return jobs, nil
}
