package jobsfile

import (
	"bytes"
	"context"

	"github.com/sluice/sluice/client"
)

// MaxBytes is the size limit of a text for Parse.
const MaxBytes = 256 << 20

// HeapBytes estimates the memory that entries hold.
func HeapBytes(entries []Entry) (total int64) {
	for _, entry := range entries {
		total += 1024 + int64(entry.SizeBytes)
	}
	return total
}

// AtLine returns err with the line of its job in its message.
func AtLine(line int, err *client.Error) *client.Error { return (&Entry{Line: line}).Locate(err) }

// Parse returns all jobs of a text that is no table.
func Parse(text []byte) (entries []Entry) {
	f := &File{content: &scratch{}, options: Options{Lines: true}}
	defer f.Close()
	if copyText(f.content, bytes.NewReader(text)) != nil || f.chooseLayout(nil) != nil || f.check(context.Background(), &notes{}) != nil {
		return nil
	}
	for entry := range f.Entries() {
		entries = append(entries, entry)
	}
	return entries
}
