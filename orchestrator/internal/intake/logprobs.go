package intake

import (
	"encoding/binary"
	"iter"
	"math"

	"github.com/sluice/sluice/client"
)

// Logprobs is a list of log-probabilities in about a fifth of the memory of a slice. The zero value is empty.
type Logprobs struct {
	packed []byte
	count  int
}

// Len is the number of tokens.
func (l *Logprobs) Len() int { return l.count }

// SizeBytes is the memory that the list holds.
func (l *Logprobs) SizeBytes() int { return cap(l.packed) }

// Append adds tokens.
func (l *Logprobs) Append(logprobs []client.Logprob) {
	l.packed = pack(l.packed, logprobs)
	l.count += len(logprobs)
}

// Truncate keeps no more than count tokens.
func (l *Logprobs) Truncate(count int) {
	if count >= l.count {
		return
	}
	rest := l.packed
	for range count {
		_, rest = unpack(rest)
	}
	l.packed, l.count = l.packed[:len(l.packed)-len(rest)], count
}

// All yields the tokens in order. Their Bytes share memory with the list.
func (l *Logprobs) All() iter.Seq[client.Logprob] {
	return func(yield func(client.Logprob) bool) {
		for rest := l.packed; len(rest) > 0; {
			var logprob client.Logprob
			logprob, rest = unpack(rest)
			if !yield(logprob) {
				return
			}
		}
	}
}

// pack writes for each its token, its value, its text and its alternatives.
func pack(packed []byte, logprobs []client.Logprob) []byte {
	for _, logprob := range logprobs {
		packed = binary.AppendUvarint(packed, uint64(uint32(logprob.Token)))
		packed = binary.LittleEndian.AppendUint32(packed, math.Float32bits(logprob.Logprob))
		packed = append(binary.AppendUvarint(packed, uint64(len(logprob.Bytes))), logprob.Bytes...)
		packed = pack(binary.AppendUvarint(packed, uint64(len(logprob.Top))), logprob.Top)
	}
	return packed
}

func unpack(packed []byte) (logprob client.Logprob, rest []byte) {
	number := func() uint64 {
		value, size := binary.Uvarint(packed)
		packed = packed[size:]
		return value
	}
	logprob.Token = int32(number())
	logprob.Logprob, packed = math.Float32frombits(binary.LittleEndian.Uint32(packed)), packed[4:]
	if size := number(); size > 0 {
		logprob.Bytes, packed = packed[:size:size], packed[size:]
	}
	if count := number(); count > 0 {
		logprob.Top = make([]client.Logprob, count)
	}
	for i := range logprob.Top {
		logprob.Top[i], packed = unpack(packed)
	}
	return logprob, packed
}
