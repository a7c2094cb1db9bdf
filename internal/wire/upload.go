package wire

import "time"

// The headers of a request to Prefix.Jobs that has one piece of a job. docs/jobs.md describes the exchange.
const (
	// UploadHeader has an id that the sender makes up and keeps secret, since whoever knows it can add pieces.
	UploadHeader = "Sluice-Upload"
	SizeHeader   = "Sluice-Size"   // of the whole job, in bytes
	OffsetHeader = "Sluice-Offset" // of the piece, in bytes
	// QueueHeader is "true" if the job is for the durable queue.
	QueueHeader = "Sluice-Queue"
)

const (
	MinUploadIDBytes = 16
	// JobPieceBytes is the size into which Sluice cuts a job, to send it or to store it.
	JobPieceBytes = 512 << 10
	// UploadSilence is how long either side of an upload waits for the other.
	UploadSilence = 30 * time.Second
	// UploadAck answers each piece but the last. Any other answer ends the upload.
	UploadAck = `{"type":"ack"}`
)
