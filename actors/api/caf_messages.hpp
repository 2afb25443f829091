#pragma once

#include <antiphon/detail/caf_types.hpp>

#include "actors/messages.hpp"

#include <caf/allowed_unsafe_message_type.hpp>

// Registers the messages of actors/messages.hpp with CAF. They are never serialised.

// clang-format off
#if CAF_MAJOR_VERSION == 0
#define ANTIPHON_MESSAGE(name) CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::name)
#else
#define ANTIPHON_MESSAGE(name)                           \
  CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::name) \
  CAF_ADD_TYPE_ID(antiphon_private, (antiphon::message::name))
CAF_BEGIN_TYPE_ID_BLOCK(antiphon_private, ::antiphon::detail::first_private_type_id)
#endif
ANTIPHON_MESSAGE(Poll)
ANTIPHON_MESSAGE(Alarm)
ANTIPHON_MESSAGE(Halt)
ANTIPHON_MESSAGE(Post)
ANTIPHON_MESSAGE(Cancel)
ANTIPHON_MESSAGE(Requeue)
ANTIPHON_MESSAGE(Abort)
ANTIPHON_MESSAGE(GroupDropped)
ANTIPHON_MESSAGE(Close)
ANTIPHON_MESSAGE(ReadDiagnostics)
ANTIPHON_MESSAGE(NewcomerArrived)
ANTIPHON_MESSAGE(NewcomerLeft)
ANTIPHON_MESSAGE(JoinAnswered)
ANTIPHON_MESSAGE(ServiceConnected)
ANTIPHON_MESSAGE(HandlerDone)
ANTIPHON_MESSAGE(PeerConnected)
ANTIPHON_MESSAGE(FrameArrived)
ANTIPHON_MESSAGE(ChunkArrived)
ANTIPHON_MESSAGE(RoomAvailable)
ANTIPHON_MESSAGE(FrameSent)
ANTIPHON_MESSAGE(LinkFailed)
ANTIPHON_MESSAGE(PeerQuiet)
ANTIPHON_MESSAGE(EndpointClosed)
ANTIPHON_MESSAGE(TransferDone)
ANTIPHON_MESSAGE(TransferStalled)
ANTIPHON_MESSAGE(NcclProgress)
ANTIPHON_MESSAGE(CollectiveAdvanced)
ANTIPHON_MESSAGE(CustomReduced)
ANTIPHON_MESSAGE(Connect)
ANTIPHON_MESSAGE(OpenPorts)
ANTIPHON_MESSAGE(AddPeer)
ANTIPHON_MESSAGE(RemovePeer)
ANTIPHON_MESSAGE(SendFrame)
ANTIPHON_MESSAGE(NotifyWhenSent)
ANTIPHON_MESSAGE(ReleaseFrame)
ANTIPHON_MESSAGE(Disconnect)
ANTIPHON_MESSAGE(ExpectLinkFailure)
ANTIPHON_MESSAGE(Heartbeat)
ANTIPHON_MESSAGE(StartSend)
ANTIPHON_MESSAGE(StartReceive)
ANTIPHON_MESSAGE(StartDownload)
ANTIPHON_MESSAGE(CancelTransfer)
ANTIPHON_MESSAGE(CheckTransfer)
ANTIPHON_MESSAGE(CloseTransport)
ANTIPHON_MESSAGE(NcclLaunch)
ANTIPHON_MESSAGE(NcclAbort)
ANTIPHON_MESSAGE(AdvanceCollective)
ANTIPHON_MESSAGE(CloseCollective)
ANTIPHON_MESSAGE(ReduceCustom)
ANTIPHON_MESSAGE(RunHook)
ANTIPHON_MESSAGE(DestroyFunction)
#if CAF_MAJOR_VERSION > 0
CAF_END_TYPE_ID_BLOCK(antiphon_private)
#endif
// clang-format on
