package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/wire"
)

func TestErrorsMatchAfterTheWire(t *testing.T) {
	encoded, _ := wire.Marshal(unanswered(t.Context(), "a1", fmt.Errorf("wrapped: %w", ErrOverloaded.Withf("%d waiting", 3))))
	want := `{"type":"result","id":"a1","error":{"code":"overloaded","message":"3 waiting","retryable":true}}`
	if string(encoded) != want {
		t.Errorf("got %s, want %s", encoded, want)
	}
	var result Result
	if err := json.Unmarshal(encoded, &result); err != nil || !errors.Is(result.Err(), ErrOverloaded) ||
		errors.Is(result.Err(), ErrDeadline) {
		t.Errorf("got %v, %v", result.Err(), err)
	}
	if encoded, _ := wire.Marshal(Result{Type: wire.TypeResult, ID: "a1"}); !bytes.Contains(encoded, []byte(`"text":""`)) {
		t.Errorf("an empty answer has no text: %s", encoded)
	}
}
