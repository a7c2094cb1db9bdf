// Package jobsfile reads a file of jobs in any of its usual spellings: JSON Lines, indented JSON objects, a JSON
// array, or one plain prompt to a line, with any line ending.
package jobsfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// MaxBytes is the size limit of a jobs file, which is held in memory.
const MaxBytes = 256 << 20

// Entry is one job of a file, or the error that stands in its place.
type Entry struct {
	Line int // where it starts, from 1
	Job  client.Job
	Err  error // client.ErrInvalidJob, which names the line. Job then holds at most an ID.

	textBytes int
}

// HeapBytes estimates the memory that entries hold.
func HeapBytes(entries []Entry) (total int64) {
	for _, entry := range entries {
		total += int64(unsafe.Sizeof(entry)) + int64(entry.textBytes)
	}
	return total
}

// Parse returns a file's jobs in order. A bad job spoils only its own entry.
func Parse(text []byte) []Entry {
	if bytes.ContainsRune(text, '\r') { // replacing copies the text even if it finds nothing
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	records := split(text)
	entries := make([]Entry, len(records))
	lineOfID := map[string]int{}
	for i, record := range records {
		job, err := record.parse()
		if first, taken := lineOfID[job.ID]; err == nil && taken {
			job, err = client.Job{ID: job.ID}, client.ErrInvalidJob.Withf("the id %q is already used on line %d", job.ID, first)
		}
		if err != nil {
			err = AtLine(record.line, protocol.AsError(err, client.ErrInvalidJob))
		} else if job.ID != "" {
			lineOfID[job.ID] = record.line
		}
		entries[i] = Entry{record.line, job, err, len(record.text)}
	}
	return entries
}

// AtLine returns err with the line of its job in its message.
func AtLine(line int, err *client.Error) *client.Error {
	return err.Withf("line %d: %s", line, err.Message)
}

// record is the text of one job.
type record struct {
	line   int
	text   []byte
	isJSON bool // if not, text is a prompt
}

func (r record) parse() (client.Job, error) {
	if !r.isJSON || r.text[0] == '{' {
		return parse.Job(r.text)
	}
	var job client.Job
	if err := json.Unmarshal(r.text, &job.Prompt.Text); err != nil {
		if _, bad := errors.AsType[*json.SyntaxError](err); bad {
			return job, client.ErrInvalidJob.Withf("bad JSON: %v", err)
		}
		return job, client.ErrInvalidJob.Withf("an item of the array must be a job's object or a prompt's string")
	}
	if len(r.text) > wire.MaxJobBytes {
		return client.Job{}, client.ErrContextExceeded.Withf("%s", wire.TooLargeMessage(len(r.text)))
	}
	return job, job.Validate()
}

// split cuts text into records. It goes by lines wherever the JSON is broken, so that the damage stays local.
func split(text []byte) (records []record) {
	if opensArray(bytes.TrimSpace(text)) && json.Valid(text) {
		return items(text, 1)
	}
	lines := bytes.Split(text, []byte("\n"))
	inArray, anyJSON := false, false
	for i := 0; i < len(lines); i++ {
		line, number := bytes.TrimSpace(charset.TrimMark(lines[i])), i+1 // files joined by cat keep their marks
		switch {
		case len(line) == 0:
		case string(line) == "[" || inArray && string(line) == "]":
			inArray = line[0] == '['
		case line[0] == '{' || opensArray(line) || inArray && !isComment(line):
			anyJSON = true
			end := endOfValue(lines, i, line)
			value := line
			if end > i+1 { // or a file of JSON Lines would be held twice
				value = bytes.Join(append([][]byte{line}, lines[i+1:end]...), []byte("\n"))
			}
			records = append(records, values(bytes.TrimRight(value, ", \t\n"), number)...)
			i = end - 1
		default:
			records = append(records, record{line: number, text: line})
		}
	}
	if anyJSON {
		return slices.DeleteFunc(records, func(r record) bool { return !r.isJSON && isComment(r.text) })
	}
	return records
}

// opensArray tells an array of jobs from a prompt such as "[INST] Hi".
func opensArray(text []byte) bool {
	rest, ok := bytes.CutPrefix(text, []byte("["))
	rest = bytes.TrimSpace(rest)
	return ok && len(rest) > 0 && (rest[0] == '{' || rest[0] == '"' || string(rest) == "]")
}

// isComment includes the fence that comes along when jobs are copied from Markdown.
func isComment(line []byte) bool {
	return bytes.HasPrefix(line, []byte("#")) || bytes.HasPrefix(line, []byte("//")) || bytes.HasPrefix(line, []byte("```"))
}

// endOfValue returns the index after the last line of the JSON value that starts with first, on lines[start]. It goes by
// indentation, so that the lines of a broken object are one bad job, and are not run as prompts.
func endOfValue(lines [][]byte, start int, first []byte) int {
	if json.Valid(bytes.TrimRight(first, ",")) {
		return start + 1
	}
	indent := func(line []byte) int { return len(line) - len(bytes.TrimLeft(line, " \t")) }
	end := start + 1
	for i := end; i < len(lines); i++ {
		line := bytes.TrimSpace(lines[i])
		switch {
		case len(line) == 0:
		case indent(lines[i]) > indent(lines[start]), line[0] == '"':
			end = i + 1
		case line[0] == '}', line[0] == ']' && first[0] == '[':
			return i + 1
		default:
			return end
		}
	}
	return end
}

// values returns the jobs in text, which starts on a line: one, or an array's.
func values(text []byte, line int) []record {
	switch {
	case len(text) == 0:
		return nil
	case text[0] == '[' && json.Valid(text):
		return items(text, line)
	}
	return []record{{line, text, true}}
}

// items takes a valid JSON array that starts on or after a line.
func items(array []byte, line int) (records []record) {
	decoder := json.NewDecoder(bytes.NewReader(array))
	_, err := decoder.Token()
	for counted := 0; err == nil && decoder.More(); {
		var item json.RawMessage
		err = decoder.Decode(&item)
		start := int(decoder.InputOffset()) - len(item)
		line += bytes.Count(array[counted:start], []byte("\n"))
		counted = start
		records = append(records, record{line, item, true})
	}
	return records
}
