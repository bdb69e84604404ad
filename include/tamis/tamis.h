/* The whole tamis API. Each topic's header also compiles alone. */
#ifndef TAMIS_TAMIS_H
#define TAMIS_TAMIS_H

#include "array.h"
#include "chat.h"
#include "context.h"
#include "convert.h"
#include "defaults.h"
#include "dist.h"
#include "engine.h"
#include "gguf.h"
#include "grammar.h"
#include "group.h"
#include "matmul.h"
#include "model.h"
#include "profile.h"
#include "quantize.h"
#include "reply.h"
#include "sample.h"
#include "sort.h"
#include "status.h"
#include "topk.h"
#include "transport.h"
#include "vocabulary.h"

#endif
