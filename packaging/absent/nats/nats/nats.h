/* In place of libnats. The setting `cluster` is refused, so nothing reaches these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../../absent.h"

typedef struct natsConnection natsConnection;
typedef struct natsMsg natsMsg;
typedef struct natsOptions natsOptions;
typedef struct natsStatistics natsStatistics;
typedef struct natsSubscription natsSubscription;
typedef struct jsCtx jsCtx;
typedef char natsInbox;
typedef void (*natsMsgHandler)(natsConnection *, natsSubscription *, natsMsg *, void *);

typedef enum {
    NATS_OK,
    NATS_ERR,
    NATS_CONNECTION_AUTH_FAILED,
    NATS_MAX_PAYLOAD,
    NATS_NOT_PERMITTED,
    NATS_NO_MEMORY,
    NATS_NO_RESPONDERS,
    NATS_NO_SERVER,
    NATS_PROTOCOL_ERROR,
    NATS_SECURE_CONNECTION_REQUIRED,
    NATS_SECURE_CONNECTION_WANTED,
    NATS_SSL_ERROR,
    NATS_TIMEOUT,
} natsStatus;

typedef enum {
    JSClusterNoPeersErr = 1,
    JSInsufficientResourcesErr,
    JSNotEnabledErr,
    JSNotEnabledForAccountErr,
    JSStorageResourcesExceededErr,
    JSStreamMessageExceedsMaximumErr,
    JSStreamNotFoundErr,
    JSStreamReplicasNotSupportedErr,
} jsErrCode;

typedef struct {
    int64_t Wait;
    struct {
        struct {
            const char *SubjectsFilter;
        } Info;
    } Stream;
} jsOptions;

typedef struct {
    const char *Name, **Subjects;
    int SubjectsLen;
    enum {
        js_FileStorage
    } Storage;
    bool AllowDirect;
    int64_t MaxMsgsPerSubject, MaxAge, MaxBytes, Replicas;
} jsStreamConfig;

typedef struct {
    struct {
        const char *Subject;
    } * List;
    int Count;
} jsStreamStateSubjects;

typedef struct {
    jsStreamConfig *Config;
    struct {
        const char *Name;
    } * Cluster;
    struct {
        int64_t LastTime;
        jsStreamStateSubjects *Subjects;
    } State;
} jsStreamInfo;

#define NATS_FAILS(...) ((natsStatus)absent_number(NATS_ERR, __VA_ARGS__))

#define js_AddStream NATS_FAILS
#define js_GetStreamInfo NATS_FAILS
#define js_Publish NATS_FAILS
#define js_UpdateStream NATS_FAILS
#define natsConnection_Connect NATS_FAILS
#define natsConnection_FlushTimeout NATS_FAILS
#define natsConnection_GetStats NATS_FAILS
#define natsConnection_JetStream NATS_FAILS
#define natsConnection_Publish NATS_FAILS
#define natsConnection_PublishRequest NATS_FAILS
#define natsConnection_Request NATS_FAILS
#define natsConnection_Subscribe NATS_FAILS
#define natsInbox_Create NATS_FAILS
#define natsMsgHeader_Values NATS_FAILS
#define natsOptions_Create NATS_FAILS
#define natsOptions_LoadCATrustedCertificates NATS_FAILS
#define natsOptions_LoadCertificatesChain NATS_FAILS
#define natsOptions_SetAllowReconnect NATS_FAILS
#define natsOptions_SetIgnoreDiscoveredServers NATS_FAILS
#define natsOptions_SetMaxPingsOut NATS_FAILS
#define natsOptions_SetName NATS_FAILS
#define natsOptions_SetNoEcho NATS_FAILS
#define natsOptions_SetPingInterval NATS_FAILS
#define natsOptions_SetSecure NATS_FAILS
#define natsOptions_SetTimeout NATS_FAILS
#define natsOptions_SetToken NATS_FAILS
#define natsOptions_SetURL NATS_FAILS
#define natsOptions_SetUserCredentialsFromFiles NATS_FAILS
#define natsOptions_SetUserInfo NATS_FAILS
#define natsOptions_SetWriteDeadline NATS_FAILS
#define natsStatistics_Create NATS_FAILS
#define natsStatistics_GetCounts NATS_FAILS
#define natsSubscription_GetDropped NATS_FAILS
#define natsConnection_IsClosed GIVES_0
#define natsMsg_GetDataLength GIVES_0
#define natsMsg_IsNoResponders GIVES_0
#define natsMsg_GetData GIVES_TEXT
#define natsMsg_GetReply GIVES_TEXT
#define natsMsg_GetSubject GIVES_TEXT
#define natsStatus_GetText GIVES_TEXT
#define nats_GetLastError GIVES_TEXT
#define jsCtx_Destroy DOES_NOTHING
#define jsStreamConfig_Init DOES_NOTHING
#define jsStreamInfo_Destroy DOES_NOTHING
#define natsConnection_Close DOES_NOTHING
#define natsConnection_Destroy DOES_NOTHING
#define natsInbox_Destroy DOES_NOTHING
#define natsMsg_Destroy DOES_NOTHING
#define natsOptions_Destroy DOES_NOTHING
#define natsOptions_SetClosedCB DOES_NOTHING
#define natsOptions_SetErrorHandler DOES_NOTHING
#define natsStatistics_Destroy DOES_NOTHING
#define natsSubscription_Destroy DOES_NOTHING
#define natsSubscription_SetPendingLimits DOES_NOTHING
#define nats_ReleaseThreadMemory DOES_NOTHING
