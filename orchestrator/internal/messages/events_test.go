package messages

import (
	"context"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// slowPipeline answers "Hi" after a wait.
type slowPipeline struct{ wait time.Duration }

func (slowPipeline) FindModel(string, client.Ability) (client.Model, error) {
	return client.Model{Name: "slow", Context: 100}, nil
}

func (p slowPipeline) RunRequest(_ context.Context, _ *intake.Request, onEvent func(intake.Event) error) ([]intake.Answer, error) {
	time.Sleep(p.wait)
	result := client.Result{Text: "Hi", FinishReason: client.FinishStop, Usage: &client.Usage{}}
	return []intake.Answer{{Result: result}}, onEvent(intake.Event{Delta: client.Delta{Text: result.Text}})
}

func TestALongWaitSendsEmptyDeltas(t *testing.T) {
	for _, test := range []struct {
		thinking string
		wait     time.Duration
		want     string
	}{
		{`{"type":"adaptive"}`, time.Minute, "text text_delta"},
		{`{"type":"adaptive"}`, 5 * time.Minute, "thinking thinking_delta thinking_delta signature_delta text text_delta"},
		{`{"type":"adaptive","display":"omitted"}`, 3 * time.Minute, "thinking thinking_delta signature_delta text text_delta"},
		{`{"type":"disabled"}`, 5 * time.Minute, "text text_delta text_delta text_delta"},
	} {
		synctest.Test(t, func(t *testing.T) {
			runner := dialect.Runner{Pipeline: slowPipeline{test.wait}, KeepAlive: 2 * time.Second}
			response, body := httptest.NewRecorder(), with(`"stream":true,"thinking":`+test.thinking)
			runner.Handler(Create(runner.Pipeline))(response, httptest.NewRequest(http.MethodPost, "/", nil), []byte(body))
			var types []string
			for _, match := range regexp.MustCompile(`"type":"((?:text|thinking|signature)\w*)"`).FindAllStringSubmatch(response.Body.String(), -1) {
				types = append(types, match[1])
			}
			if got := strings.Join(types, " "); got != test.want {
				t.Errorf("%s, after %v: got %q, want %q", test.thinking, test.wait, got, test.want)
			}
		})
	}
}
