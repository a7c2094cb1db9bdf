package protocol_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func TestLabelsAreBase64InBothCodecs(t *testing.T) {
	const want = `{"seq":1,"added":"AQAAAAAAAAD//////////w=="}`
	news := protocol.PrefixNews{Seq: 1, Added: protocol.Labels{1, 1<<64 - 1}}
	standard, _ := json.Marshal(news)
	fast, _ := wire.AppendJSON(nil, news)
	var read protocol.PrefixNews
	err := wire.DecodeJSON([]byte(want), &read)
	if string(standard) != want || string(fast) != want || err != nil || !slices.Equal(read.Added, news.Added) {
		t.Errorf("wrote %s and %s, and read %v (%v)", standard, fast, read, err)
	}
}

func FuzzLabels(f *testing.F) {
	tooMany, _ := make(protocol.Labels, protocol.MaxLabels+1).MarshalText()
	for _, seed := range []string{"", "AQAAAAAAAAA=", "AQAA", "!", string(tooMany)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var labels, again protocol.Labels
		if labels.UnmarshalText(text) != nil {
			return
		}
		written, _ := labels.MarshalText()
		if err := again.UnmarshalText(written); err != nil || !slices.Equal(labels, again) || len(labels) > protocol.MaxLabels {
			t.Errorf("%d labels became %d (%v)", len(labels), len(again), err)
		}
	})
}
