package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/text/spelling"
)

// ParseJob reads and validates a job: JSON if body starts with "{", and otherwise one user message.
// An error is ErrInvalidJob, and comes with a job that holds the id if one could be read.
func ParseJob(body []byte) (Job, error) {
	job, err := decodeJob(body)
	if err == nil {
		err = job.Validate()
	}
	if err != nil {
		return Job{ID: salvageID(body)}, err
	}
	return job, nil
}

func decodeJob(body []byte) (job Job, err error) {
	if len(body) > MaxJobBytes {
		return job, JobTooLarge(len(body))
	}
	body = charset.TrimMark(body)
	if !charset.IsText(body) {
		return job, ErrInvalidJob.Withf("the job is not valid UTF-8 text")
	}
	trimmed := bytes.TrimSpace(body)
	if len(trimmed) == 0 {
		return job, ErrInvalidJob.Withf("the job is empty: send a prompt, or JSON with prompt or messages")
	}
	if trimmed[0] != '{' {
		return Job{Prompt: Prompt{Text: string(body)}}, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(trimmed))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&job); err != nil {
		return job, ExplainJSON(err)
	}
	if end := decoder.InputOffset(); end < int64(len(trimmed)) {
		return job, ErrInvalidJob.Withf("bad JSON: text follows the job at byte %d; send one job at a time", end)
	}
	job.Tools, job.ChatTemplateKwargs = nullToNil(job.Tools), nullToNil(job.ChatTemplateKwargs)
	for i := range job.Messages {
		job.Messages[i].ToolCalls = nullToNil(job.Messages[i].ToolCalls)
	}
	return job, nil
}

// JobTooLarge is the error for a job of more than MaxJobBytes.
func JobTooLarge(sizeBytes int) *Error {
	return ErrInvalidJob.Withf("the job has %d bytes, and the limit is %d", sizeBytes, MaxJobBytes)
}

func nullToNil(raw json.RawMessage) json.RawMessage {
	if string(raw) == "null" {
		return nil
	}
	return raw
}

// salvageID lets a caller tell which of its jobs was refused.
func salvageID(body []byte) string {
	var job struct{ ID string }
	if json.Unmarshal(charset.TrimMark(body), &job) != nil || !ValidID(job.ID) {
		return ""
	}
	return job.ID
}

// ExplainJSON puts an error of encoding/json in the user's terms.
func ExplainJSON(err error) *Error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return ErrInvalidJob.Withf("bad JSON at byte %d: %v", syntax.Offset, syntax)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrInvalidJob.Withf("bad JSON: it ends before its last brace")
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return wrongValue(wrong)
	}
	if quoted, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		name, _ := strconv.Unquote(quoted)
		return unknownField(name)
	}
	return ErrInvalidJob.Withf("%v", err)
}

func wrongValue(wrong *json.UnmarshalTypeError) *Error {
	kind, found := jsonKind(wrong.Type), Clip(wrong.Value, 40)
	literal, isNumber := strings.CutPrefix(found, "number ")
	size, _ := strconv.ParseFloat(strings.TrimPrefix(wrong.Value, "number "), 64)
	switch isBias := wrong.Field == "logit_bias"; {
	case isBias && wrong.Type.Kind() == reflect.Int32:
		return ErrInvalidJob.Withf(`the keys of logit_bias must be token ids, such as "42" (found %q)`, literal)
	case isBias && wrong.Type.Kind() == reflect.Float64:
		return ErrInvalidJob.Withf("the values of logit_bias must be numbers from -100 to 100 (found %s)", found)
	case isNumber && (math.IsInf(size, 0) || reflect.Zero(wrong.Type).CanInt() && math.Abs(size) >= math.Ldexp(1, wrong.Type.Bits()-1)):
		return ErrInvalidJob.Withf("%s is out of range (found %s)", wrong.Field, literal)
	}
	return ErrInvalidJob.Withf("%s must be %s (found %s)", wrong.Field, kind, found)
}

func unknownField(name string) *Error {
	ofJob, ofMessage := fieldNames[Job](), fieldNames[Message]()
	name = Clip(name, 64)
	switch {
	case slices.Contains(ofJob, name):
		return ErrInvalidJob.Withf("field %q belongs to the job, not to a message", name)
	case slices.Contains(ofMessage, name):
		return ErrInvalidJob.Withf("field %q belongs to a message in \"messages\", not to the job", name)
	}
	return ErrInvalidJob.Withf("unknown field %q: the nearest known one is %q", name, spelling.Nearest(name, append(ofJob, ofMessage...)))
}

func fieldNames[T any]() (names []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return names
}

func jsonKind(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int32, reflect.Int64:
		return "a whole number"
	case reflect.Float64:
		return "a number"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "an array"
	default:
		return "an object"
	}
}
