package dialect

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Exchange is a request in its dialect.
type Exchange struct {
	Dialect
	*Request // nil if the body could not be read
}

// Read translates a body. After an error, the Exchange still serves to describe it.
func (d Dialect) Read(body []byte) (Exchange, error) {
	request, err := d.Parse(body)
	return Exchange{d, request}, err
}

// Answer is the body of a reply that is not streamed.
func (x Exchange) Answer(answers []intake.Answer) Object { return x.Reply(x.complete(answers)) }

// Failure describes an error of the request, or of one of its jobs, in the API's terms.
func (x Exchange) Failure(err error) Failure {
	f := FailureOf(err)
	if f.Code == client.ErrInvalidJob.Code {
		f.Message = x.inOwnTerms(f.Message)
	}
	return f
}

// Warnings returns those of the body, and then those of a job.
func (x Exchange) Warnings(ofJob []string) []string {
	var all []string
	if x.Request != nil {
		all = slices.Clone(x.warnings)
	}
	for _, warning := range ofJob {
		all = append(all, x.inOwnTerms(warning))
	}
	return all
}

// inOwnTerms renames the field that a message starts with.
func (x Exchange) inOwnTerms(message string) string {
	if x.Request != nil && x.Rename != nil {
		message = x.Rename(message)
	}
	return x.Fields.Rename(message)
}

// complete gives each answer all its warnings, and a Usage even if the pipeline has no model.
func (x Exchange) complete(answers []intake.Answer) []intake.Answer {
	for i := range answers {
		answers[i].Usage = cmp.Or(answers[i].Usage, &client.Usage{})
		answers[i].Warnings = x.Warnings(answers[i].Warnings)
	}
	return answers
}
