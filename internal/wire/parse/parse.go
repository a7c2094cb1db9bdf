// Package parse reads the jobs that users send, tells what they ask of the model, and explains what is wrong with them.
package parse

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/text/spelling"
	"github.com/sluice/sluice/internal/wire"
)

// maxSearchedBytes of a job that cannot be read are searched for its id, which takes a copy of them.
const maxSearchedBytes = 1 << 20

// Job reads and validates a job: JSON if body starts with "{", and otherwise one user message.
// An error is ErrInvalidJob, and comes with as much of the job's [Label] as could be read. Like [Unmarshal], it may
// respell a number in body.
func Job(body []byte) (client.Job, error) {
	job, err := decodeJob(body)
	if err == nil {
		err = job.Validate()
	}
	if err != nil {
		return Label(body[:min(len(body), maxSearchedBytes)]), err
	}
	return job, nil
}

func decodeJob(body []byte) (job client.Job, err error) {
	if len(body) > wire.MaxJobBytes {
		return job, client.ErrContextExceeded.Withf("%s", wire.TooLargeMessage(len(body)))
	}
	body = charset.TrimMark(body)
	if !charset.IsText(body) {
		return job, client.ErrInvalidJob.Withf("the job is not valid UTF-8 text")
	}
	trimmed := bytes.TrimSpace(body)
	if len(trimmed) == 0 {
		return job, client.ErrInvalidJob.Withf("the job is empty: send a prompt, or JSON with prompt or messages")
	}
	if trimmed[0] != '{' {
		return client.Job{Prompt: client.Prompt{Text: string(body)}}, nil
	}
	var given givenJob
	if err := decodeStrictly(trimmed, &given); err != nil {
		return job, err
	}
	job = given.Job
	job.ID, job.Metadata = string(given.ID), wire.NullToNil(job.Metadata)
	job.Tools, job.ChatTemplateKwargs = wire.NullToNil(job.Tools), wire.NullToNil(job.ChatTemplateKwargs)
	for i := range job.Messages {
		job.Messages[i].ToolCalls = wire.NullToNil(job.Messages[i].ToolCalls)
	}
	return job, nil
}

// givenJob is a job whose id may be a number.
type givenJob struct {
	client.Job
	ID wire.JobID `json:"id"`
}

// decodeStrictly refuses unknown fields. In encoding/json only a Decoder can, which takes up to three times its input. So those
// of a large job are found by another codec.
func decodeStrictly(body []byte, job *givenJob) error {
	if len(body) > wire.MaxWholeJobBytes {
		if err := wire.UnknownField(body, new(givenJob)); err != nil {
			return explain(err)
		}
		return Unmarshal(body, "", job)
	}
	var decoder *json.Decoder
	err := decode(body, "", func() error {
		decoder = json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		return decoder.Decode(job)
	})
	if err != nil {
		return err
	}
	if end := decoder.InputOffset(); end < int64(len(body)) {
		return client.ErrInvalidJob.Withf("bad JSON: text follows the job at byte %d; send one job at a time", end)
	}
	return nil
}

// OneToolCall reports whether an answer may hold no more than one call.
func OneToolCall(j *client.Job) bool {
	return j.ParallelToolCalls != nil && !*j.ParallelToolCalls || j.ToolChoice != nil && j.ToolChoice.Function != ""
}

// IsConstrained reports whether a valid job holds its answer to a format or to calls.
func IsConstrained(j *client.Job) bool {
	mode := j.ToolMode()
	if mode == client.ToolsRequired || j.HasFormat() {
		return true
	}
	if mode == client.ToolsNone || !bytes.Contains(j.Tools, []byte("true")) { // which spares most jobs the parsing
		return false
	}
	functions, _ := wire.Functions(j.Tools)
	return slices.ContainsFunc(functions, func(f wire.Function) bool { return f.Strict })
}

// explain puts an error of encoding/json, other than a wrong value, in the user's terms.
func explain(err error) *client.Error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return client.ErrInvalidJob.Withf("bad JSON at byte %d: %v", syntax.Offset, syntax)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return client.ErrInvalidJob.Withf("bad JSON: it ends before its last brace")
	}
	// encoding/json has no type for this error. TestParseJobNamesTheCause fails if its text changes.
	if quoted, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		name, _ := strconv.Unquote(quoted)
		return unknownField(name)
	}
	return client.ErrInvalidJob.Withf("%v", err)
}

var jsonKinds = map[reflect.Kind]string{
	reflect.Bool: "true or false", reflect.Float64: "a number", reflect.String: "a string", reflect.Slice: "an array",
	reflect.Int: "a whole number", reflect.Int32: "a whole number", reflect.Int64: "a whole number",
}

func wrongValue(wrong *json.UnmarshalTypeError, path string) *client.Error {
	kind, found := cmp.Or(jsonKinds[wrong.Type.Kind()], "an object"), wire.Clip(wrong.Value, 40)
	literal, isNumber := strings.CutPrefix(found, "number ")
	size, _ := strconv.ParseFloat(strings.TrimPrefix(wrong.Value, "number "), 64)
	isTooLarge := math.IsInf(size, 0) || reflect.Zero(wrong.Type).CanInt() && math.Abs(size) >= math.Ldexp(1, wrong.Type.Bits()-1)
	switch isBias := strings.HasSuffix(wrong.Field, "logit_bias"); {
	case isBias && wrong.Type.Kind() == reflect.Int32:
		return client.ErrInvalidJob.Withf(`the keys of logit_bias must be token ids, such as "42" (found %q)`, literal)
	case isBias && wrong.Type.Kind() == reflect.Float64:
		return client.ErrInvalidJob.Withf("the values of logit_bias must be numbers from -100 to 100 (found %s)", found)
	case isNumber && isTooLarge:
		return client.ErrInvalidJob.Withf("%s is out of range (found %s)", path, literal)
	}
	return client.ErrInvalidJob.Withf("%s must be %s (found %s)", path, kind, found)
}

func unknownField(name string) *client.Error {
	ofJob, ofMessage := fieldNames[client.Job](), fieldNames[client.Message]()
	name = wire.Clip(name, 64)
	switch {
	case slices.Contains(ofJob, name):
		return client.ErrInvalidJob.Withf("field %q belongs to the job, not to a message", name)
	case slices.Contains(ofMessage, name):
		return client.ErrInvalidJob.Withf("field %q belongs to a message in \"messages\", not to the job", name)
	}
	if nearest := spelling.Nearest(name, append(ofJob, ofMessage...)); nearest != "" {
		return client.ErrInvalidJob.Withf("unknown field %q: the nearest known one is %q", name, nearest)
	}
	return client.ErrInvalidJob.Withf("unknown field %q", name)
}

func fieldNames[T any]() (names []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		}
	}
	return names
}
