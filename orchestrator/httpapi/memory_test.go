package httpapi

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

func upload(announced, sent int) string {
	return fmt.Sprintf("POST /v1/jobs HTTP/1.1\nHost: localhost\nContent-Length: %d\n\n%s", announced, strings.Repeat("x", sent))
}

// answerOf waits for the answer on a connection.
func answerOf(t *testing.T, conn io.Reader) (*http.Response, string) {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response, string(body)
}

func TestUnfinishedUploadsAreRefusedBeforeAChatIs(t *testing.T) {
	address := serve(t, testConfig())
	const uploads, held = 20, ownAllowanceBytes / (512 << 10)
	statuses := make(chan int, uploads)
	for range uploads {
		conn := dial(t, address, upload(512<<10, 512<<10-1))
		go func() {
			if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
				response.Body.Close()
				statuses <- response.StatusCode
			}
		}()
	}
	for range uploads - held {
		if status := <-statuses; status != http.StatusTooManyRequests {
			t.Fatalf("an upload got %d", status)
		}
	}
	exchange{line: "POST /v1/jobs", body: "Hi", status: 200}.check(t, address)
}

func TestLargeUploadsEndOneAfterAnother(t *testing.T) {
	config := testConfig()
	config.allowance.Resize(16 << 20) // which parses one of these at a time, and cannot even hold all
	address := serve(t, config)
	var running sync.WaitGroup
	for range 6 {
		running.Go(func() {
			exchange{line: "POST /v1/jobs", body: strings.Repeat("x", 2<<20), status: 200}.check(t, address)
		})
	}
	running.Wait()
}

func TestALengthThatCanNeverFitIsRefusedUnread(t *testing.T) {
	_, body := answerOf(t, dial(t, serve(t, testConfig()), upload(30<<20, 0)))
	if !strings.Contains(body, "--memory") {
		t.Errorf("got %s", body)
	}
}

func TestALengthThatIsOnlyAnnouncedTakesNoMemory(t *testing.T) {
	address := serve(t, testConfig())
	for range 20 {
		dial(t, address, upload(1<<20, 1))
	}
	exchange{line: "POST /v1/jobs", body: strings.Repeat("x", 200<<10), status: 200}.check(t, address)
}

func TestABodyThatCanNeverFitIsNotToBeSentAgain(t *testing.T) {
	exchange{line: "POST /v1/jobs", body: strings.Repeat("{},", 100_000), status: 400, contains: "prompt is too long"}.check(t,
		serve(t, testConfig()))
}

func TestConnectionsCountAndIdleOnesLeaveRoom(t *testing.T) {
	const tooMany = ownAllowanceBytes/connectionBytes + 1
	address := serve(t, testConfig(), func(l *limits) { l.crowdedHeader = time.Hour })
	for range tooMany {
		if response, body := answerOf(t, dial(t, address, upload(2, 2))); response.StatusCode != http.StatusOK {
			t.Fatalf("beside idle connections: %s", body)
		}
	}
	exchange{line: "POST /v1/jobs", body: strings.Repeat("x", 300<<10), status: 200}.check(t, address)
	for range tooMany {
		dial(t, address, "GET /health HTTP/1.1\nHo")
	}
	response, body := answerOf(t, dial(t, address, upload(2, 2)))
	if response.StatusCode != http.StatusTooManyRequests || !strings.Contains(body, `"code":"overloaded"`) {
		t.Errorf("beside busy connections: %d %s", response.StatusCode, body)
	}
}

func TestUnusedConnectionsMakeRoom(t *testing.T) {
	address := serve(t, testConfig(), func(l *limits) { l.header, l.crowdedHeader = time.Hour, 0 })
	oldest := dial(t, address, "")
	for range ownAllowanceBytes / connectionBytes {
		dial(t, address, "")
	}
	exchange{line: "POST /v1/jobs", body: strings.Repeat("x", 300<<10), status: 200}.check(t, address)
	if response, body := answerOf(t, oldest); response.StatusCode != http.StatusTooManyRequests {
		t.Errorf("the oldest connection got %d %s", response.StatusCode, body)
	}
}

func TestEachKeyIsACredentialOfItsOwn(t *testing.T) {
	config := testConfig()
	config.run = func(ctx context.Context, _ client.Job, _ emitter) client.Result {
		return client.Result{Text: intake.CallerOf(ctx).Credential}
	}
	address, seen := serve(t, config), map[string]bool{}
	for _, header := range []string{"Authorization: Bearer one", "Authorization: bearer  one", "Authorization: Bearer two",
		"Accept: */*"} {
		_, credential := answerOf(t, dial(t, address, "POST /v1/jobs HTTP/1.1\nHost: localhost\n"+header+"\nContent-Length: 2\n\nHi"))
		seen[credential] = true
	}
	if len(seen) != 3 {
		t.Errorf("the credentials are %v", seen)
	}
}
