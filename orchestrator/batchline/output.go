package batchline

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

type object = dialect.Object

// Write writes OpenAI's output line, once. results are those of Jobs, in order. As over HTTP, the first that failed fails the
// line. number counts the lines of the file from 1.
func (l *Line) Write(w io.Writer, number int, results []client.Result) error {
	answers := make([]intake.Answer, len(results))
	for i, result := range results {
		if result.Error != nil {
			return l.WriteError(w, number, result.Error)
		}
		answers[i].Result = result
		answers[i].Packed.Append(result.Logprobs)
	}
	return l.write(w, response(http.StatusOK, l.exchange.ID, l.exchange.Answer(answers)), nil)
}

// WriteError writes the output line of a request that failed. The cause is in both "response" and "error", since programs
// look in either. A cancelled request has no response.
func (l *Line) WriteError(w io.Writer, number int, cause error) error {
	f := l.exchange.Failure(cause)
	failure := object{"code": f.Code, "message": fmt.Sprintf("line %d: %s", number, f.Message), "param": f.Param(), "line": number}
	if f.Code == client.ErrCancelled.Code {
		failure["code"] = "batch_cancelled"
		return l.write(w, nil, failure)
	}
	return l.write(w, response(f.Status, "req_"+wire.NewID(), dialect.OpenAIError(f)), failure)
}

// AddUsage adds the tokens of the line's results, as its output line counts them.
func (l *Line) AddUsage(total *client.Usage, results []client.Result) {
	for choices := range slices.Chunk(results, l.exchange.Choices) {
		answers := make([]intake.Answer, len(choices))
		for i := range choices {
			answers[i].Usage = cmp.Or(choices[i].Usage, &client.Usage{})
		}
		dialect.AddUsage(total, answers)
	}
}

func response(status int, id string, body object) object {
	return object{"status_code": status, "request_id": id, "body": body}
}

func (l *Line) write(w io.Writer, response, failure any) error {
	line := object{"id": "batch_req_" + wire.NewID(), "custom_id": nil, "response": response, "error": failure}
	if l.writtenID != nil {
		line["custom_id"] = l.writtenID
	}
	return dialect.WriteLine(w, line)
}
