package rollmesh

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"rollmesh/pb"
)

const (
	// What a batch may hold, leaving room in a message of 1 MiB for what is wrapped around it.
	maxPayloadBytes = 900 << 10
	chunkBytes      = 256 << 10
)

// ReadBlob gives the bytes behind a reference, such as an image or an artifact's tar archive.
func (c *Client) ReadBlob(ctx context.Context, blob *pb.BlobRef) ([]byte, error) {
	var chunks [][]byte
	open := func(ctx context.Context) (receiver[*pb.ReadBlobResponse], error) {
		chunks = nil
		return c.Stub.ReadBlob(ctx, &pb.ReadBlobRequest{Sha256: blob.GetSha256()})
	}
	for response, err := range resuming(ctx, c, open) {
		if err != nil {
			return nil, err
		}
		chunks = append(chunks, response.Data)
	}
	return slices.Concat(chunks...), nil
}

func (c *Client) writeBlob(ctx context.Context, message proto.Message) (*pb.BlobRef, error) {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	var response *pb.WriteBlobResponse
	err = c.retry(ctx, func() error {
		stream, err := c.Stub.WriteBlob(ctx)
		if err != nil {
			return err
		}
		for chunk := range slices.Chunk(data, chunkBytes) {
			if stream.Send(&pb.WriteBlobRequest{Data: chunk}) != nil {
				break // CloseAndRecv has the reason.
			}
		}
		response, err = stream.CloseAndRecv()
		return err
	})
	return response.GetBlob(), err
}

type maybeLarge interface {
	proto.Message
	GetLarge() *pb.BlobRef
}

// makeWhole fills in a task or an event that was too large for one message.
func (c *Client) makeWhole(ctx context.Context, item maybeLarge) error {
	if item.GetLarge() == nil {
		return ctx.Err()
	}
	data, err := c.ReadBlob(ctx, item.GetLarge())
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, item)
}
